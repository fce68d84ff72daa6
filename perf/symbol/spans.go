package symbol

import (
	"cmp"
	"container/heap"
	"slices"
	"sort"
)

// A span says that the addresses from lo up to hi belong to item id of some table.
type span struct {
	lo, hi uint64
	id     int
}

// spanCost is what one span can grow to in an index: it may split another in two.
const spanCost = 2 * 24

// An index is a sorted list of spans that do not overlap.
type index []span

// newIndex sorts spans and settles their overlaps: the highest id wins.
// Aliases, nested scopes and reused JIT code all come down to that.
func newIndex(spans []span) index {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	x := make(index, 0, len(spans))
	var open spanHeap
	var pos uint64
	for len(spans) > 0 || len(open) > 0 {
		if len(open) == 0 {
			pos = spans[0].lo
		}
		for ; len(spans) > 0 && spans[0].lo <= pos; spans = spans[1:] {
			heap.Push(&open, &spans[0])
		}
		top := open[0]
		if top.hi <= pos {
			heap.Pop(&open)
			continue
		}
		end := top.hi
		if len(spans) > 0 {
			end = min(end, spans[0].lo)
		}
		if n := len(x) - 1; n >= 0 && x[n].id == top.id && x[n].hi == pos {
			x[n].hi = end
		} else {
			x = append(x, span{pos, end, top.id})
		}
		pos = end
	}
	return x
}

func (x index) find(addr uint64) (id int, ok bool) {
	i := sort.Search(len(x), func(i int) bool { return x[i].hi > addr })
	if i == len(x) || addr < x[i].lo {
		return 0, false
	}
	return x[i].id, true
}

// spanHeap has the highest id on top.
type spanHeap []*span

func (h spanHeap) Len() int           { return len(h) }
func (h spanHeap) Less(i, j int) bool { return h[i].id > h[j].id }
func (h spanHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *spanHeap) Push(s any)        { *h = append(*h, s.(*span)) }

func (h *spanHeap) Pop() any {
	n := len(*h) - 1
	s := (*h)[n]
	*h = (*h)[:n]
	return s
}
