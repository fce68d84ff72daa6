package main

import (
	"slices"

	"github.com/dave/jennifer/jen"
)

// emitEncoder writes the Encoder's method for each plain packet, and the
// function that lays every form out on the wire.
func emitEncoder(m model) *jen.File {
	f := newFile()
	for _, p := range m {
		if p.style != plain {
			continue
		}
		comment(f.Group, "%s appends a packet of that kind, which %s.", p.name, p.doc)
		f.Func().Params(jen.Id("e").Op("*").Id("Encoder")).Id(p.name).ParamsFunc(p.signature).BlockFunc(p.encode)
		f.Line()
	}
	comment(f.Group, "appendPacket appends the bytes of p to b. It cuts the value to the size of the packet's layout.")
	f.Func().Id("appendPacket").Params(jen.Id("b").Index().Byte(), jen.Id("p").Id("Packet")).Index().Byte().Block(
		jen.List(jen.Id("v"), jen.Id("aux")).Op(":=").List(jen.Id("p").Dot("value"), jen.Id("p").Dot("aux").Call()),
		jen.Switch(jen.Id("p").Dot("Kind").Call()).BlockFunc(func(g *jen.Group) {
			for _, p := range m {
				g.Case(jen.Id(p.name)).BlockFunc(p.layOut)
			}
		}),
		jen.Return(jen.Id("b")),
	)
	return f
}

// encode writes the body of the packet's Encoder method.
func (p *packet) encode(g *jen.Group) {
	var value, aux, checks []jen.Code
	for _, r := range p.results {
		term := jen.Id("bit").Call(jen.Id(r.name))
		if r.size() > 1 {
			term = r.widened()
			if mask := p.fieldMask(r); mask != nil {
				checks = append(checks, jen.Id("e").Dot("fits").Call(jen.Id(p.name), jen.Lit(r.label()), r.widened(), mask))
			}
		}
		if term = shifted(term, r.at-r.shift); r.inAux {
			aux = append(aux, term)
		} else {
			value = append(value, term)
		}
	}
	if _, flagged := p.flag(); !flagged && len(p.forms) > 1 {
		widths := []jen.Code{join("|", value)}
		for _, f := range p.forms {
			widths = append(widths, jen.Lit(f.width()))
		}
		aux = append(aux, jen.Id("shortest").Call(widths...))
	}
	put := jen.Id("e").Dot("put").Call(jen.Id("makePacket").Call(jen.Id(p.name), join("|", aux), join("|", value)))
	if len(checks) > 0 {
		put = jen.If(join("&&", checks)).Block(put)
	}
	g.Add(put)
}

// flag returns the result that picks between two layouts, if there is one.
func (p *packet) flag() (result, bool) {
	i := slices.IndexFunc(p.results, func(r result) bool { return r.letter == 0 })
	if i < 0 {
		return result{}, false
	}
	return p.results[i], true
}

// fieldMask returns the bits that a result may have set, or nil if all.
func (p *packet) fieldMask(r result) *jen.Statement {
	mask := func(f *form) *jen.Statement { return hex(lowBits(len(f.places(r.letter))) << r.shift) }
	first, last := p.forms[0], p.forms[len(p.forms)-1]
	if flag, ok := p.flag(); ok && len(first.places(r.letter)) != len(last.places(r.letter)) {
		return jen.Id("either").Call(jen.Id(flag.name), mask(last), mask(first))
	}
	if r.n == r.size() {
		return nil
	}
	return mask(last)
}

// layOut writes the statements that append any form of the packet to b.
func (p *packet) layOut(g *jen.Group) {
	if len(p.forms) == 1 {
		p.forms[0].layOut(g)
		return
	}
	variant := jen.Id("aux")
	if mask := p.forms[0].auxMask; mask != 0 {
		variant.Op("&^").Add(hex(mask))
	}
	g.Switch(variant).BlockFunc(func(g *jen.Group) {
		for _, f := range p.forms {
			g.Case(jen.Lit(f.variant)).BlockFunc(f.layOut)
		}
	})
}

func (f *form) layOut(g *jen.Group) {
	if f.packet.style == branches {
		g.Id("v").Op("|=").Lit(1).Op("<<").Id("aux")
	}
	args := []jen.Code{jen.Id("b")}
	for i, fixed := range f.fixed {
		var terms []jen.Code
		if fixed != 0 {
			terms = append(terms, hex(fixed))
		}
		if f.auxMask != 0 && i == f.auxAt {
			terms = append(terms, jen.Id("aux").Op("&").Add(hex(f.auxMask)))
		}
		for _, r := range f.value {
			from, end := max(r.from, 8*i), min(r.from+r.n, 8*i+8)
			if from >= end {
				continue
			}
			term := jen.Byte().Call(shifted(jen.Id("v"), r.from-8*i-r.to))
			if end-from < 8 {
				term.Op("&").Add(hex(lowBits(end-from) << (from % 8)))
			}
			terms = append(terms, term)
		}
		arg := join("|", terms)
		if i > 0 && i%4 == 0 && len(f.value) > 2 {
			arg = jen.Line().Add(arg)
		}
		args = append(args, arg)
	}
	g.Return(jen.Append(args...))
}
