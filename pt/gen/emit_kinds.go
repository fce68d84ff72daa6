package main

import (
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"
)

// emitPackets writes the kinds, the accessors and the printer.
func emitPackets(m model) *jen.File {
	f := newFile()
	emitKinds(f, m)
	for _, p := range m {
		if len(p.results) > 0 {
			emitAccessor(f, p)
		}
	}
	emitPrinter(f, m)
	return f
}

func emitKinds(f *jen.File, m model) {
	f.Comment("The kinds of packet.")
	f.Const().DefsFunc(func(g *jen.Group) {
		for _, p := range m {
			g.Id(p.name).Id("Kind").Op("=").Lit(p.kind).Comment(p.doc)
		}
	})
	f.Line()
	f.Comment("MaxPacketSize is the size of the longest packet, in bytes.")
	f.Const().Id("MaxPacketSize").Op("=").Lit(maxSize)
	f.Line()
	f.Comment("Where the kind and the auxiliary byte are in Packet.meta.")
	f.Const().Defs(jen.Id("kindShift").Op("=").Lit(kindShift), jen.Id("auxShift").Op("=").Lit(auxShift))
	f.Line()
	f.Comment("Sets of kinds.")
	f.Const().DefsFunc(func(g *jen.Group) {
		set := func(name string, has func(*packet) bool) {
			var terms []jen.Code
			for _, p := range m {
				if has(p) {
					terms = append(terms, jen.Lit(1).Op("<<").Id(p.name))
				}
			}
			g.Id(name).Id("kindSet").Op("=").Add(join("|", terms))
		}
		set("tntKinds", func(p *packet) bool { return p.style == branches })
		set("ipKinds", func(p *packet) bool { return p.style == address })
	})
	f.Line()
	f.Comment("The most branches that one packet on the wire holds.")
	f.Const().DefsFunc(func(g *jen.Group) {
		for _, fm := range m.forms(func(f *form) bool { return f.packet.style == branches }) {
			g.Id("max" + fm.packet.name).Op("=").Lit(fm.width() - 1)
		}
	})
	f.Line()
	f.Var().Id("kindNames").Op("=").Index(jen.Op("...")).String().CustomFunc(multiline, func(g *jen.Group) {
		for _, p := range m {
			g.Id(p.name).Op(":").Lit(p.label())
		}
	})
}

// size returns the number of bits in the result's Go type, 1 for bool.
func (r result) size() int {
	if r.n == 1 {
		return 1
	}
	size := 8
	for size < r.n+r.shift {
		size *= 2
	}
	return size
}

func (r result) goType() *jen.Statement {
	if r.size() == 1 {
		return jen.Bool()
	}
	return jen.Id(fmt.Sprint("uint", r.size()))
}

// signature lists a packet's results, for the accessor and the encoder alike.
func (p *packet) signature(g *jen.Group) {
	for i, r := range p.results {
		if i+1 < len(p.results) && p.results[i+1].size() == r.size() {
			g.Id(r.name)
		} else {
			g.Id(r.name).Add(r.goType())
		}
	}
}

func (p *packet) resultNames(g *jen.Group) {
	for _, r := range p.results {
		g.Id(r.name)
	}
}

// fupNote explains the fup field, if the packet has it.
func (p *packet) fupNote() string {
	if slices.Contains(p.fields, fup) {
		return "With fup, a FUP follows and gives its address."
	}
	return ""
}

func emitAccessor(f *jen.File, p *packet) {
	f.Line()
	comment(f.Group, "%s returns the payload of a packet of that kind, which %s. %s Other kinds give zeros.", p.name, p.doc, p.fupNote())
	f.Func().Params(jen.Id("p").Id("Packet")).Id(p.name).Params().ParamsFunc(p.signature).Block(
		jen.Id("p").Op("=").Id("p").Dot("as").Call(jen.Id(p.name)),
		jen.ReturnFunc(func(g *jen.Group) {
			for _, r := range p.results {
				g.Add(p.read(r))
			}
		}),
	)
}

// read returns the expression for a result of the decoded packet p.
func (p *packet) read(r result) *jen.Statement {
	x, size := jen.Id("p").Dot("value"), 64
	if r.inAux {
		x, size = jen.Id("p").Dot("aux").Call(), 8
	}
	if r.size() == 1 {
		return x.Op("&").Add(hex(uint64(1) << r.at)).Op("!=").Lit(0)
	}
	x = shifted(x, -r.at)
	topmost := !r.inAux && r.at+r.n == p.forms[len(p.forms)-1].width()
	if !topmost && r.n < r.size() && r.at+r.n < size {
		x.Op("&").Add(hex(lowBits(r.n)))
	}
	if r.size() != size {
		x = r.goType().Call(x)
	}
	return shifted(x, r.shift)
}

func emitPrinter(f *jen.File, m model) {
	f.Line()
	f.Comment("fields prints the payload of a packet that is neither a TNT nor an IP packet.")
	f.Func().Params(jen.Id("w").Op("*").Id("printer")).Id("fields").Params(jen.Id("p").Id("Packet")).Block(
		jen.Switch(jen.Id("p").Dot("Kind").Call()).BlockFunc(func(g *jen.Group) {
			for _, p := range m {
				if len(p.results) > 0 {
					g.Case(jen.Id(p.name)).BlockFunc(p.print)
				}
			}
		}),
	)
}

func (p *packet) print(g *jen.Group) {
	g.ListFunc(p.resultNames).Op(":=").Id("p").Dot(p.name).Call()
	for _, r := range p.results {
		method := "decimal"
		switch {
		case r.size() == 1:
			g.Id("w").Dot("flag").Call(jen.Lit(r.label()), jen.Id(r.name))
			continue
		case r.hex:
			method = "hex"
		}
		g.Id("w").Dot(method).Call(jen.Lit(r.label()), r.widened())
	}
}

// widened returns the variable named for the result as a uint64.
func (r result) widened() *jen.Statement {
	if r.size() == 64 {
		return jen.Id(r.name)
	}
	return jen.Uint64().Call(jen.Id(r.name))
}
