package ranges

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

type span struct {
	first, last uint64
	id          int
}

func (s span) Trim(first, last uint64) span { return span{first, last, s.id} }

// TestAgainstArray compares a map with an array that has an owner for each address.
func TestAgainstArray(t *testing.T) {
	const size = 48
	for _, base := range []uint64{0, math.MaxUint64 - size + 1} {
		rng := rand.New(rand.NewPCG(base, 0))
		draw := func() (first, last uint64) {
			first = rng.Uint64N(size)
			return first, first + rng.Uint64N(min(size-first, 12))
		}
		var m Map[span]
		var owners [size]int
		for id := 1; id < 2000; id++ {
			first, last := draw()
			before, had, owner := m, slices.Collect(m.All()), 0
			if id%3 == 0 {
				m = m.Without(base+first, base+last)
			} else {
				m, owner = m.With(base+first, base+last, span{base + first, base + last, id}), id
			}
			for i := first; i <= last; i++ {
				owners[i] = owner
			}
			if !slices.Equal(slices.Collect(before.All()), had) {
				t.Fatalf("step %d has changed the map before it", id)
			}

			var want []span
			for i, id := range owners {
				switch addr := base + uint64(i); {
				case id == 0:
				case i > 0 && owners[i-1] == id:
					want[len(want)-1].last = addr
				default:
					want = append(want, span{addr, addr, id})
				}
			}
			first, last = draw()
			want = slices.DeleteFunc(want, func(s span) bool { return s.last < base+first || s.first > base+last })
			if got := slices.Collect(m.Overlapping(base+first, base+last)); !slices.Equal(got, want) {
				t.Fatalf("step %d: got %v, want %v", id, got, want)
			}
			if got, ok := m.Lowest(base+first, base+last); ok != (len(want) > 0) || ok && got != want[0] {
				t.Fatalf("step %d: the lowest of %v is %v, %t", id, want, got, ok)
			}
			if got, ok := m.Find(base + first); got.id != owners[first] || ok != (got.id != 0) {
				t.Fatalf("step %d: found %v, %t; want %d", id, got, ok, owners[first])
			}
		}
	}
}

func TestStaysShallow(t *testing.T) {
	const n = 100_000
	var m Map[span]
	for i := range uint64(n) {
		m = m.With(i<<12, i<<12|0xfff, span{})
	}
	var depth func(*node[span]) int
	depth = func(n *node[span]) int {
		if n == nil {
			return 0
		}
		return 1 + max(depth(n.left), depth(n.right))
	}
	if d := depth(m.root); d > 100 {
		t.Errorf("%d ranges in order make a tree %d deep", n, d)
	}
}
