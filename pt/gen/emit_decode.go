package main

import (
	"fmt"
	"slices"

	"github.com/dave/jennifer/jen"
)

// A body writes what to do once the bytes are known to be of a form.
type body func(*jen.Group, *form)

// emitDecoder writes the decoder of single packets, and the list of fixed bits
// that tells a truncated packet from a malformed one.
func emitDecoder(m model) *jen.File {
	f := newFile()
	comment(f.Group, "decode decodes the packet at the start of b and advances s. If there is none, it returns a size of 0 and leaves s alone.")
	f.Func().Params(jen.Id("s").Op("*").Id("State")).Id("decode").Params(jen.Id("b").Op("*").Id("window")).
		Params(jen.Id("p").Id("Packet"), jen.Id("size").Int()).BlockFunc(func(g *jen.Group) {
		for _, item := range m.forms(func(f *form) bool { return f.within != 0 }) {
			inBlock := jen.Id("s").Dot("Block").Op("==").Lit(item.within)
			g.If(inBlock.Op("&&").Add(join("&&", item.tests(0)))).BlockFunc(func(g *jen.Group) { decodeOne(g, item) })
		}
		dispatch(g, m.forms(func(f *form) bool { return f.within == 0 }), 0, decodeOne)
		g.Return(jen.Id("Packet").Values(), jen.Lit(0))
	})
	f.Line()
	f.Comment("patterns holds the fixed bits of every layout.")
	f.Var().Id("patterns").Op("=").Index(jen.Op("...")).Id("pattern").CustomFunc(multiline, func(g *jen.Group) {
		for _, fm := range m.forms(func(f *form) bool { return f.size() > 1 }) {
			n := fm.fixedSize()
			g.Values(jen.Id(fm.packet.name), jen.Lit(fm.size()), jen.Lit(fm.within), byteString(fm.fixed[:n]), byteString(fm.mask[:n]))
		}
	})
	f.Line()
	f.Comment("psb is a whole PSB packet.")
	f.Const().Id("psb").Op("=").Add(byteString(m.named("PSB").forms[0].fixed))
	return f
}

// fixedSize returns the number of bytes up to the form's last fixed bit.
func (f *form) fixedSize() int {
	n := f.size()
	for n > 0 && f.mask[n-1] == 0 {
		n--
	}
	return n
}

func decodeOne(g *jen.Group, f *form) {
	aux, value := f.unpack(g, jen.Id("s").Dot("LastIP"))
	if !f.packet.keepsBlock {
		g.Id("s").Dot("Block").Op("=").Lit(f.opens)
	}
	g.Return(jen.Id("makePacket").Call(jen.Id(f.packet.name), aux, value), jen.Lit(f.size()))
}

// dispatch writes a switch that runs the body of whichever form the bytes
// have, given that those before b[at] fit all the forms. If they have none,
// control goes on below it.
func dispatch(g *jen.Group, forms []*form, at int, body body) {
	// An opcode byte with up to this many values gets a case label for each.
	const maxLabels = 2
	var groups [][]*form
	var rest []*form
	for _, f := range forms {
		if at >= f.size() || len(f.values(at)) > maxLabels || len(forms) == 1 {
			rest = append(rest, f)
		} else if i := slices.IndexFunc(groups, func(fs []*form) bool { return slices.Equal(fs[0].values(at), f.values(at)) }); i >= 0 {
			groups[i] = append(groups[i], f)
		} else {
			groups = append(groups, []*form{f})
		}
	}
	if len(groups) == 0 {
		testEach(g, rest, at, body)
		return
	}
	g.Switch(byteAt(at)).BlockFunc(func(g *jen.Group) {
		for _, group := range groups {
			g.Case(byteList(group[0].values(at))...).BlockFunc(func(g *jen.Group) { dispatch(g, group, at+1, body) })
		}
	})
	testEach(g, rest, at, body)
}

// testEach writes a test for each form in turn.
func testEach(g *jen.Group, forms []*form, at int, body body) {
	for _, f := range forms {
		if tests := f.tests(at); len(tests) > 0 {
			g.If(join("&&", tests)).BlockFunc(func(g *jen.Group) { body(g, f) })
		} else {
			body(g, f)
		}
	}
}

// tests returns the conditions under which b[at:] fits the form.
func (f *form) tests(at int) (tests []jen.Code) {
	for end := f.fixedSize(); at < end; {
		n := min(8, end-at)
		if end-at > 8 {
			n = (end-at-1)%8 + 1
		}
		x, _ := bitRange(8*at, 8*n, littleEndian(f.mask[at:at+n]))
		tests = append(tests, x.Op("==").Add(hex(littleEndian(f.fixed[at:at+n]))))
		at += n
	}
	if f.packet.style == branches {
		tests = append(tests, f.packed().Op(">").Lit(1))
	}
	return tests
}

// packed returns the form's field bits, gathered from b.
func (f *form) packed() *jen.Statement {
	var terms []jen.Code
	for _, r := range f.value {
		x, size := bitRange(r.from, r.n, lowBits(r.n))
		if size < 64 {
			x = jen.Uint64().Call(x)
		}
		if x = shifted(x, r.to); len(terms) > 0 && len(terms)%3 == 0 {
			x = jen.Line().Add(x)
		}
		terms = append(terms, x)
	}
	return join("|", terms)
}

// unpack writes what the form does to lastIP, and returns the auxiliary byte
// and the value of the decoded packet.
func (f *form) unpack(g *jen.Group, lastIP *jen.Statement) (aux, value *jen.Statement) {
	aux, value = jen.Lit(f.variant), f.packed()
	switch kept := f.keptIP(); {
	case f.packet.resetsIP:
		g.Add(lastIP).Op("=").Lit(0)
	case f.packet.style == branches:
		g.List(jen.Id("count"), jen.Id("taken")).Op(":=").Id("cutStopBit").Call(value)
		return jen.Id("count"), jen.Id("taken")
	case f.signed:
		g.Add(lastIP).Op("=").Id(fmt.Sprint("signExtend", f.width())).Call(value)
		return aux, lastIP
	case kept == 0:
		g.Add(lastIP).Op("=").Add(value)
		return aux, lastIP
	case kept != lowBits(64):
		g.Add(lastIP).Op("=").Add(lastIP).Op("&^").Add(hex(^kept)).Op("|").Add(value)
		return aux, lastIP
	case f.auxMask != 0:
		aux = jen.Uint64().Call(byteAt(f.auxAt).Op("&").Add(hex(f.auxMask)))
		if f.variant != 0 {
			aux.Op("|").Lit(f.variant)
		}
	}
	return aux, value
}
