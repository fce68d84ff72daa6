package testenv

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Golden compares got with a file. With PERFLOOM_UPDATE=1 it writes the file instead.
func Golden(t testing.TB, path, got string) {
	t.Helper()
	if os.Getenv("PERFLOOM_UPDATE") == "1" {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s (-want +got; PERFLOOM_UPDATE=1 rewrites it):\n%s", path, diff)
	}
}
