package symbol

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestDemangle(t *testing.T) {
	// The expected names are those of c++filt -p, less Rust's hashes.
	long := "_Z" + strings.Repeat("P", 2*maxMangled)
	for name, want := range map[string]string{
		"_ZN3geo3BoxIlE7longestEv":               "geo::Box<long>::longest",
		"_ZN3geo5scaleEi.cold":                   "geo::scale",
		"_Znwm@plt":                              "operator new@plt",
		"_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
		"_RNvNtCs1234_7mycrate3foo3bar":          "mycrate::foo::bar",
		"main.(*T).Run":                          "main.(*T).Run",
		"_Zebra":                                 "_Zebra",
		long:                                     long,
	} {
		if got := Demangle(name); got != want {
			t.Errorf("Demangle(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestIndexPrefersTheHighestID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spans := rapid.SliceOf(rapid.Custom(func(t *rapid.T) span {
			addr := rapid.Uint64Range(0, 40)
			return span{addr.Draw(t, "lo"), addr.Draw(t, "hi"), rapid.IntRange(-9, 9).Draw(t, "id")}
		})).Draw(t, "spans")
		x := newIndex(slices.Clone(spans))
		for addr := range uint64(42) {
			var ids []int
			for _, s := range spans {
				if s.lo <= addr && addr < s.hi {
					ids = append(ids, s.id)
				}
			}
			if id, ok := x.find(addr); ok != (len(ids) > 0) || ok && id != slices.Max(ids) {
				t.Fatalf("at %d: got %d, %v among %v", addr, id, ok, ids)
			}
		}
	})
}
