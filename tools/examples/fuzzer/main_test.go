//go:build linux && amd64

package main

import (
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
)

func TestFuzzerFindsThePlantedBug(t *testing.T) {
	// A mutation changes one byte, so only coverage can lead from the seed to all four.
	crash, err := fuzz(testenv.CProgram(t, "testdata/target.c"), "parse", 20_000)
	if string(crash) != "LOOM" {
		t.Errorf("got %q and %v", crash, err)
	}
}
