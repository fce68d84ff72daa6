package load

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/perfloom/perfloom/gen/internal/model"
)

// merge separates what all architectures share from what varies. Two things
// may: untyped constants, and bit positions with the byte order.
func merge(units []*unit) (*model.ABI, error) {
	ref := units[0]
	abi := &model.ABI{Decls: ref.Decls, Reference: ref.arch.GOARCH}
	varies := map[string]bool{}
	values := map[string]model.Const{}
	for _, c := range ref.Consts {
		values[c.Name] = c
		varies[c.Name] = strings.HasPrefix(c.Name, "PERF_EVENT_IOC_")
	}
	firstOfOrder := map[bool]*unit{}
	for _, u := range units {
		if err := agree(ref, u, false); err != nil {
			return nil, err
		}
		if firstOfOrder[u.arch.BigEndian] == nil {
			firstOfOrder[u.arch.BigEndian] = u
		}
		if err := agree(firstOfOrder[u.arch.BigEndian], u, true); err != nil {
			return nil, err
		}
		for _, c := range u.Consts {
			varies[c.Name] = varies[c.Name] || c.Value.Cmp(values[c.Name].Value) != 0
		}
	}

	abi.Consts = slices.DeleteFunc(slices.Clone(ref.Consts), func(c model.Const) bool { return varies[c.Name] })
	for _, u := range units {
		addLayout(abi, u)
		addNumbering(abi, u.arch.GOARCH, slices.DeleteFunc(slices.Clone(u.Consts), func(c model.Const) bool { return !varies[c.Name] }))
	}
	return abi, nil
}

func addLayout(abi *model.ABI, u *unit) {
	for i, l := range abi.Layouts {
		if l.BigEndian == u.arch.BigEndian {
			abi.Layouts[i].GOARCHs = append(abi.Layouts[i].GOARCHs, u.arch.GOARCH)
			return
		}
	}
	abi.Layouts = append(abi.Layouts, model.Layout{BigEndian: u.arch.BigEndian, GOARCHs: []string{u.arch.GOARCH}, Words: u.Words})
}

func addNumbering(abi *model.ABI, goarch string, consts []model.Const) {
	same := func(a, b model.Const) bool { return a.Name == b.Name && a.Value.Cmp(b.Value) == 0 }
	for i, n := range abi.Numberings {
		if slices.EqualFunc(n.Consts, consts, same) {
			abi.Numberings[i].GOARCHs = append(abi.Numberings[i].GOARCHs, goarch)
			return
		}
	}
	abi.Numberings = append(abi.Numberings, model.Numbering{GOARCHs: []string{goarch}, Consts: consts})
}

// agree reports the first difference between two units in anything but the
// values of untyped constants and, unless shifts is set, bit positions.
func agree(a, b *unit, shifts bool) error {
	x, y := a.shape(shifts), b.shape(shifts)
	for _, side := range []map[string]fact{x, y} {
		for _, name := range slices.Sorted(maps.Keys(side)) {
			if x[name].text != y[name].text {
				return unsupported(side[name].pos, "%s, which differs between %s and %s", name, a.arch.GOARCH, b.arch.GOARCH)
			}
		}
	}
	return nil
}

// A fact is what must agree about one declaration.
type fact struct{ text, pos string }

func (u *unit) shape(shifts bool) map[string]fact {
	facts := map[string]fact{}
	for _, c := range u.Consts {
		facts[c.CName] = fact{"untyped", c.Pos}
	}
	for _, e := range u.Enums {
		for _, c := range e.Consts {
			facts[c.CName] = fact{fmt.Sprint(e.Name, c.Value), c.Pos}
		}
	}
	member := func(owner string, m model.Member) {
		if !shifts {
			m.Shift = 0
		}
		facts[m.CName+" of "+owner] = fact{fmt.Sprint(m.Type, m.Width, m.Shift), m.Pos}
	}
	for _, w := range u.Words {
		for _, m := range w.Members {
			member(w.Origin, m)
			facts[w.Origin] = fact{w.Base.Name, m.Pos}
		}
	}
	for _, s := range u.Structs {
		facts["struct "+s.CName] = fact{fmt.Sprint(s.Size), s.Pos}
		for _, f := range s.Fields {
			facts[s.Name+"."+f.Name] = fact{fmt.Sprint(f.Type, f.Offset), f.Pos}
			for _, m := range f.Aliases {
				member(s.Name+"."+f.Name, m)
			}
		}
	}
	return facts
}
