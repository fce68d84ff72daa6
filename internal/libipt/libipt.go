// Package libipt lets tests compare with Intel's reference decoder. It runs
// libipt in a small C program, built at test time, so the module needs no cgo.
package libipt

import (
	"bytes"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
)

// Build builds a C program that uses libipt, and returns its path.
func Build(t testing.TB, src string) string {
	t.Helper()
	if _, err := os.Stat("/usr/include/intel-pt.h"); err != nil {
		testenv.Missing(t, "libipt-dev is not installed")
	}
	return testenv.CProgram(t, src)
}

//go:embed testdata/packets.c
var packetsSource []byte

// Packets returns a function that lists what libipt finds in a trace, up to its
// first error. The format is that of testdata/packets.c.
func Packets(t testing.TB) func(trace []byte) []string {
	t.Helper()
	src := filepath.Join(t.TempDir(), "packets.c")
	if err := os.WriteFile(src, packetsSource, 0o600); err != nil {
		t.Fatal(err)
	}
	program := Build(t, src)
	return func(trace []byte) []string {
		t.Helper()
		cmd := exec.Command(program)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(trace), t.Output()
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("libipt: %v", err)
		}
		return strings.Split(strings.TrimSpace(string(out)), "\n")
	}
}
