package main

import (
	"slices"

	"github.com/dave/jennifer/jen"
)

// maxMerged is the number of TNT8 packets that the portable path merges at most.
const maxMerged = 10

// emitScanners writes the portable bulk decoders.
//
// Every step adds a constant to pos, on a path of its own. The processor can so
// run ahead on predicted branches, where a size loaded from a table would make
// each packet wait for the one before.
func emitScanners(m model) *jen.File {
	f := newFile()
	comment(f.Group, "scanMerged is the portable scanner that skips padding and merges runs of TNT8.")
	emitScanner(f, m, "scanMerged", skipPadding, mergeBranches)
	f.Line()
	comment(f.Group, "scanWire is the scanner of packets as they are on the wire.")
	emitScanner(f, m, "scanWire", scanOne, func(g *jen.Group, _ *form) {
		emit(g, jen.Id("Packet").Values(lookUp("taken"), lookUp("meta")), 1)
	})
	return f
}

func emitScanner(f *jen.File, m model, name string, padding, shortTNT body) {
	pad, tnt := m.named("PAD").forms[0], m.named("TNT8").forms[0]
	others := m.forms(func(f *form) bool {
		return f != pad && f != tnt && f.packet.style != address && f.within == 0 && f.opens == 0
	})
	fits := jen.Id("n").Op("<").Uint().Call(jen.Len(jen.Id("out"))).
		Op("&&").Lit(0).Op("<=").Id("pos").Op("&&").Id("pos").Op("<").Len(jen.Id("in")).Op("-").Id("MaxPacketSize")
	end := jen.Id("pos").Op("+").Id("MaxPacketSize")

	f.Func().Id(name).Params(
		jen.Id("out").Index().Id("Packet"), jen.Id("in").Index().Byte(), jen.List(jen.Id("offset"), jen.Id("lastIP")).Uint64(),
	).Params(jen.List(jen.Id("packets"), jen.Id("size")).Int(), jen.Id("newIP").Uint64()).Block(
		jen.List(jen.Id("n"), jen.Id("pos")).Op(":=").List(jen.Uint().Call(jen.Lit(0)), jen.Lit(0)),
		jen.For(fits).BlockFunc(func(g *jen.Group) {
			g.Id("b").Op(":=").Parens(jen.Op("*").Id("window")).Call(jen.Id("in").Index(jen.Id("pos"), end, end))
			g.Id("c").Op(":=").Add(byteAt(0))
			g.If(jen.Id("c").Op("==").Add(hex(pad.fixed[0]))).BlockFunc(func(g *jen.Group) { padding(g, pad) })
			g.If(tnt.firstByteTest(others)).BlockFunc(func(g *jen.Group) { shortTNT(g, tnt) })
			g.If(jen.Id("meta").Op(":=").Add(lookUp("meta")), jen.Id("meta").Op("!=").Lit(0)).BlockFunc(m.scanAddresses)
			dispatch(g, others, 0, scanOne)
			g.Break()
		}),
		jen.Return(jen.Int().Call(jen.Id("n")), jen.Id("pos"), jen.Id("lastIP")),
	)
}

func lookUp(column string) *jen.Statement { return jen.Id("firstByte").Dot(column).Index(jen.Id("c")) }

// firstByteTest returns the condition that c has the form's fixed bits and starts none of the others.
func (f *form) firstByteTest(others []*form) *jen.Statement {
	test := jen.Id("c").Op("&").Add(hex(f.mask[0])).Op("==").Add(hex(f.fixed[0]))
	for b := range 256 {
		taken := slices.ContainsFunc(others, func(g *form) bool { return g.allows(0, byte(b)) })
		if taken && byte(b)&f.mask[0] == f.fixed[0] {
			test.Op("&&").Id("c").Op("!=").Add(hex(byte(b)))
		}
	}
	return test
}

// emit writes the statements that store a packet and go on after it.
func emit(g *jen.Group, p *jen.Statement, size int) {
	g.Id("out").Index(jen.Id("n")).Op("=").Add(p).Dot("at").Call(here())
	g.List(jen.Id("n"), jen.Id("pos")).Op("=").List(jen.Id("n").Op("+").Lit(1), jen.Id("pos").Op("+").Lit(size))
	g.Continue()
}

func here() *jen.Statement { return jen.Id("offset").Op("+").Uint64().Call(jen.Id("pos")) }

func scanOne(g *jen.Group, f *form) {
	aux, value := f.unpack(g, jen.Id("lastIP"))
	emit(g, jen.Id("makePacket").Call(jen.Id(f.packet.name), aux, value), f.size())
}

// scanAddresses writes one path for each compression, which all IP packets
// share. Their kind comes from firstByte.
func (m model) scanAddresses(g *jen.Group) {
	forms := m.named("TIP").forms
	var mask byte // the bits that tell compressions apart
	for _, f := range forms {
		mask |= f.fixed[0] ^ forms[0].fixed[0]
	}
	// Addresses are seldom suppressed, so that form comes last.
	for _, f := range slices.Concat(forms[1:], forms[:1]) {
		g.If(jen.Id("c").Op("&").Add(hex(mask)).Op("==").Add(hex(f.fixed[0] & mask))).BlockFunc(func(g *jen.Group) {
			_, value := f.unpack(g, jen.Id("lastIP"))
			emit(g, jen.Id("Packet").Values(value, jen.Id("meta")), f.size())
		})
	}
}

func skipPadding(g *jen.Group, _ *form) {
	w, _ := bitRange(0, 64, lowBits(64))
	g.If(jen.Id("w").Op(":=").Add(w), jen.Id("w").Op("==").Lit(0)).Block(
		jen.Id("pos").Op("+=").Lit(8),
	).Else().Block(
		jen.Id("pos").Op("+=").Qual("math/bits", "TrailingZeros64").Call(jen.Id("w")).Op("/").Lit(8),
	)
	g.Continue()
}

func mergeBranches(g *jen.Group, _ *form) {
	both := jen.List(jen.Id("taken"), jen.Id("meta"))
	g.Add(both).Op(":=").List(lookUp("taken"), lookUp("meta").Op("+").Add(here()))
	for i := 1; i < maxMerged; i++ {
		g.If(jen.Id("c").Op("=").Add(byteAt(i)), lookUp("scale").Op("==").Lit(0)).Block(
			jen.Id("pos").Op("+=").Lit(i),
			jen.Goto().Id("merged"),
		)
		g.Add(both).Op("=").List(
			jen.Id("taken").Op("*").Add(lookUp("scale")).Op("+").Add(lookUp("taken")),
			jen.Id("meta").Op("+").Add(lookUp("count")),
		)
	}
	g.Id("pos").Op("+=").Lit(maxMerged)
	g.Id("merged").Op(":")
	g.Id("out").Index(jen.Id("n")).Op("=").Id("Packet").Values(jen.Id("taken"), jen.Id("meta"))
	g.Id("n").Op("++")
	g.Continue()
}
