//go:build linux && !guest

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/perfloom/perfloom/internal/testenv"
)

// recordHot has perf record a program that spends its time in main;burn;mix.
// With a ring for each CPU, its mappings could come after its samples in the file.
func recordHot(t *testing.T) (recording, binary string) {
	recording, binary = filepath.Join(t.TempDir(), "a recording"), testenv.CProgram(t, "../../perf/profile/testdata/hot.c")
	cmd := exec.Command(testenv.Tool(t, "perf"), "record", "--per-thread", "--no-buildid-cache", "--no-bpf-event", "-e", "cpu-clock:u", "-c", "250000", "-g", "-o", recording, binary, "100")
	if o := outcomeOf(t, cmd); o.status != 0 {
		t.Fatal(o.stderr)
	}
	return recording, binary
}

func TestPprof(t *testing.T) {
	recording, binary := recordHot(t)
	out := filepath.Join(t.TempDir(), "cpu.pprof")
	if o := succeed(t, "pprof", recording, "-o", out); o.stdout != "" {
		t.Errorf("standard output has %q", o.stdout)
	}
	top := outcomeOf(t, exec.Command(testenv.Tool(t, "go"), "tool", "pprof", "-symbolize=none", "-top", "-nodecount=1", out))
	if !strings.HasSuffix(top.stdout, " mix\n") {
		t.Errorf("go tool pprof says %+v", top)
	}
	if p, err := profile.ParseData([]byte(succeed(t, "pprof", "--no-symbols", recording).stdout)); err != nil || len(p.Function) > 0 || p.Mapping[0].BuildID == "" {
		t.Errorf("--no-symbols: %v, %v", p, err)
	}

	folded := succeed(t, "pprof", "--folded", recording).stdout
	if !strings.Contains(folded, ";main;burn;mix ") {
		t.Errorf("--folded:\n%s", folded)
	}
	if got := succeed(t, "pprof", "--folded", "--no-lines", "--sample-type=cpu", recording).stdout; !strings.Contains(got, ";main;burn ") || !strings.HasSuffix(got, "0000\n") {
		t.Errorf("--no-lines, in nanoseconds:\n%s", got)
	}
	piped := perfloomCommand(t, "pprof", "--folded", "-")
	piped.Stdin = strings.NewReader(outcomeOf(t, exec.Command(testenv.Tool(t, "gzip"), "-c", recording)).stdout)
	if got := outcomeOf(t, piped); got.stdout != folded {
		t.Errorf("compressed, from a pipe: %+v", got)
	}

	symfs := t.TempDir()
	if err := os.MkdirAll(filepath.Dir(symfs+binary), 0o755); err != nil || os.Rename(binary, symfs+binary) != nil {
		t.Fatal("cannot move the binary:", err)
	}
	if o := succeed(t, "pprof", "--folded", recording); !strings.Contains(o.stdout, ";[hot];[hot] ") || !strings.Contains(o.stderr, "no such file") {
		t.Errorf("without the binary: %+v", o)
	}
	if got := succeed(t, "pprof", "--folded", "--symfs", symfs, recording).stdout; !strings.Contains(got, ";main;burn;mix ") {
		t.Errorf("--symfs:\n%s", got)
	}
}

func TestPprofRefusals(t *testing.T) {
	recording, binary := recordHot(t)
	refuse(t, "is the input", "pprof", recording, "-o", recording)
	refuse(t, "needs --folded", "pprof", recording, "--sample-type=cpu")
	refuse(t, `the profile has ["samples" "cpu"]`, "pprof", recording, "--folded", "--sample-type=cycles")
	refuse(t, "no space left", "pprof", recording, "-o", "/dev/full")
	refuse(t, "perf.data", "pprof", binary)

	info, err := os.Stat(recording)
	if err != nil || os.Truncate(recording, info.Size()/2) != nil {
		t.Fatal("cannot cut the recording:", err)
	}
	if o := outcomeOf(t, perfloomCommand(t, "pprof", "--folded", recording)); o.status != 1 || !strings.Contains(o.stdout, ";main;burn;mix ") {
		t.Errorf("a cut recording: %+v", o)
	}
}
