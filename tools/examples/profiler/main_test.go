//go:build linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/perfloom/perfloom/internal/testenv"
	"github.com/perfloom/perfloom/perf"
)

func TestProfiler(t *testing.T) {
	cmd := exec.Command(testenv.CProgram(t, "testdata/spin.c"))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	err := run(t.Context(), perf.Process(cmd.Process.Pid), 400*time.Millisecond, dir)
	if err = errors.Join(err, cmd.Wait()); errors.Is(err, os.ErrPermission) {
		testenv.Missing(t, "%v", err)
	} else if err != nil {
		t.Fatal(err)
	}

	profiles, _ := filepath.Glob(dir + "/*.pb.gz")
	out, err := exec.Command("go", append([]string{"tool", "pprof", "-top", "-nodecount=1", "-symbolize=none"}, profiles...)...).CombinedOutput()
	if len(profiles) < 2 || err != nil || !strings.HasSuffix(string(out), " spin\n") {
		t.Errorf("%d profiles, want several with spin on top: %v\n%s", len(profiles), err, out)
	}
}
