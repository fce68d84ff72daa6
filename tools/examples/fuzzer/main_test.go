//go:build linux && amd64

package main

import (
	"strings"
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
)

func TestFuzzerFindsThePlantedBug(t *testing.T) {
	// A mutation changes one byte, so only coverage can lead from the seed to all four.
	crash, err := fuzz(testenv.CProgram(t, "testdata/target.c", "-static"), "parse", 20_000)
	if string(crash) != "LOOM" {
		t.Errorf("got %q and %v", crash, err)
	}
}

func TestFuzzerRefusesToGoBlind(t *testing.T) {
	_, err := fuzz(testenv.CProgram(t, "testdata/target.c", "-pie", "-fPIE"), "parse", 10)
	if err == nil || !strings.Contains(err.Error(), "-no-pie") {
		t.Errorf("got %v for a position-independent program", err)
	}
}
