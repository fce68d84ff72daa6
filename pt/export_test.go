package pt

import "testing"

// ForEachPath runs test once for each scanner that this machine can run.
func ForEachPath[T interface {
	testing.TB
	Run(string, func(T)) bool
}](t T, test func(T)) {
	t.Run("portable", test)
}
