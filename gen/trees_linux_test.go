//go:build !guest

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/gen/internal/headers"
	"github.com/perfloom/perfloom/internal/conda"
	"github.com/perfloom/perfloom/internal/testenv"
)

// wantPackage generates a package and has the compiler build it.
func wantPackage(t *testing.T, opts options) goPackage {
	t.Helper()
	opts.out = t.TempDir()
	must(t, generate(opts, io.Discard))
	writeFiles(t, opts.out, map[string]string{"go.mod": "module uapi\n\ngo 1.26\n"})
	run(t, opts.out, []string{"GOARCH=amd64"}, "go", "build", ".")
	return typeCheck(t, opts.out, "amd64")
}

// TestOlderHeaders uses distributions' headers, with their backports, both as
// whole trees and as a lone perf_event.h.
func TestOlderHeaders(t *testing.T) {
	pin(t)
	for release, newest := range map[string]int{"2.6.32": 4, "3.10": 5, "4.18": 6, "5.14": 8, "6.12": 8} {
		t.Run(release, func(t *testing.T) {
			prefix, err := conda.Install("kernel-headers_linux-64=" + release)
			installed(t, err)
			tree := filepath.Join(prefix, "x86_64-conda-linux-gnu/sysroot")
			for _, opts := range []options{{tree: tree}, {header: filepath.Join(tree, "usr/include", headers.PerfEvent)}} {
				names := wantPackage(t, opts).Scope()
				if names.Lookup(fmt.Sprint("AttrV", newest)) == nil || names.Lookup(fmt.Sprint("AttrV", newest+1)) != nil {
					t.Errorf("%+v: the newest attr is not version %d", opts, newest)
				}
			}
		})
	}
}

func TestSystemHeadersWithoutTools(t *testing.T) {
	const dir = "/usr/include"
	if _, err := os.Stat(filepath.Join(dir, headers.PerfEvent)); err != nil {
		testenv.Missing(t, "the kernel's headers are not installed: %v", err)
	}
	bin, out := filepath.Join(t.TempDir(), "gen"), t.TempDir()
	run(t, ".", nil, "go", "build", "-o", bin)
	report := run(t, out, []string{"PERFLOOM_HEADERS=" + dir, "PATH=", "HOME=", "XDG_CACHE_HOME="}, bin, "-out", ".")
	if !strings.Contains(report, "from Linux ") || strings.Contains(report, "conda") {
		t.Errorf("the report does not name the system's headers:\n%s", report)
	}
	writeFiles(t, out, map[string]string{"go.mod": "module uapi\n\ngo 1.26\n"})
	run(t, out, nil, "go", "vet", ".")
}

// TestEmulated runs the tests of the committed package where bitfields are
// mirrored, where 64-bit integers are aligned to 4 bytes, and where both hold.
func TestEmulated(t *testing.T) {
	for goarch, qemu := range map[string]string{"s390x": "qemu-s390x-static", "arm": "qemu-arm-static", "mips": "qemu-mips-static"} {
		t.Run(goarch, func(t *testing.T) {
			out := run(t, "../uapi", []string{"GOARCH=" + goarch, "CGO_ENABLED=0"},
				"go", "test", "-v", "-vet=off", "-count=1", "-exec", testenv.Tool(t, qemu))
			if !strings.Contains(out, "--- PASS: TestBitsInMemory") {
				t.Errorf("the accessor tests did not run:\n%s", out)
			}
		})
	}
}
