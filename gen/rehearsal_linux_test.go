//go:build !guest

package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/gen/internal/headers"
	"github.com/perfloom/perfloom/gen/internal/load"
	"github.com/perfloom/perfloom/gen/internal/model"
	"github.com/perfloom/perfloom/internal/testenv"
)

// TestRehearsal bumps a copy of the module to a header with a new attr version,
// flag and enumerator, as a maintainer would, and then uses all three.
func TestRehearsal(t *testing.T) {
	tree, version := futureTree(t, pin(t))
	module := copyModule(t)

	packages := "./..."
	if _, err := exec.LookPath("llvm-strip-19"); err != nil {
		t.Log("the BPF tools are missing, so only uapi is generated")
		packages = "./uapi"
	}
	report := run(t, module, []string{"PERFLOOM_HEADERS=" + tree, "PERFLOOM_ALLOW_BREAKING="}, "go", "generate", packages)
	for _, name := range []string{"Attr" + version, "Attr.FutureField", "AttrFlags.FutureFlag", "PERF_RECORD_FUTURE"} {
		if !strings.Contains(strings.Join(strings.Fields(report), " "), "added "+name+" ") {
			t.Errorf("the report does not announce %s:\n%s", name, report)
		}
	}

	program, err := os.ReadFile("testdata/rehearsal.go")
	must(t, err)
	writeFiles(t, module, map[string]string{"rehearsal/main.go": strings.ReplaceAll(string(program), "VFuture", version)})
	run(t, module, nil, "go", "build", "./...")
	out := run(t, module, nil, "go", "run", "./rehearsal")
	if strings.Contains(out, "not permitted to count") {
		testenv.Missing(t, "%s", out)
	}
	const want = `PERF_RECORD_FUTURE is listed: true
flags: future_flag
the new version keeps 42
the first version lacks future_field
counted every page fault: true
this kernel lacks future_field: true
`
	if out != want {
		t.Errorf("got\n%s\nwant\n%s", out, want)
	}
}

// futureTree installs a copy of the pin with a header that has grown. It returns
// the folder and the name of the new version.
func futureTree(t *testing.T, tree *headers.Tree) (dir, version string) {
	t.Helper()
	abi, err := load.Load(tree)
	must(t, err)
	attr, _ := abi.Attr()
	n := abi.Versions[len(abi.Versions)-1].N + 1
	records := abi.Enums[slices.IndexFunc(abi.Enums, func(e model.Enum) bool { return e.Name == "RecordType" })]

	// The room before the new field puts it beyond any field of a real kernel.
	const room = 256
	future, err := headers.Amend(tree.PerfEvent,
		headers.Field("future_field", fmt.Sprintf("__u8 __reserved_99[%d]; __u64", room), attr.Fields[len(attr.Fields)-1].CName),
		headers.Macro(fmt.Sprint("PERF_ATTR_SIZE_VER", n), attr.Size+room+8),
		headers.Bitfield("future_flag", 1, "__reserved_1"),
		headers.Enumerator("PERF_RECORD_FUTURE", fmt.Sprint(len(records.Named)+1), "PERF_RECORD_MAX"))
	must(t, err)

	dir = filepath.Join(t.TempDir(), "future headers")
	for _, arch := range tree.Archs() {
		for _, from := range tree.IncludePath(arch) {
			to := filepath.Join(dir, filepath.Base(from))
			if _, err := os.Stat(to); err != nil {
				must(t, os.CopyFS(to, os.DirFS(from)))
			}
		}
	}
	writeFiles(t, filepath.Join(dir, "any-linux-any"), map[string]string{headers.PerfEvent: string(future.Text)})
	return dir, fmt.Sprint("V", n)
}

// copyModule copies the module's source, without its history or what it builds.
func copyModule(t *testing.T) string {
	t.Helper()
	dir, module := t.TempDir(), os.DirFS("..")
	must(t, fs.WalkDir(module, ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, path):
			return fs.SkipDir
		case !d.Type().IsRegular():
			return nil
		}
		text, err := fs.ReadFile(module, path)
		writeFiles(t, dir, map[string]string{path: string(text)})
		return err
	}))
	return dir
}
