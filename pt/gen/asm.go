package main

import (
	"cmp"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

const (
	blockSize   = 64 // the bytes of a trace that are classified together
	packetShift = 4  // log2 of the size of a pt.Packet
)

// An asm writes the vector scanners.
type asm struct {
	*build.Context
	*plan
}

// emitAssembly returns the vector scanners for amd64.
func emitAssembly(m model) ([]byte, error) {
	a := &asm{Context: build.NewContext(), plan: newPlan(m)}
	a.ConstraintExpr("!purego")
	a.scanAVX2()
	a.scanAVX512()

	file, err := a.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	return printer.NewGoAsm(printer.Config{Name: "pt/gen", Pkg: "pt"}).Print(file)
}

func label(name string) operand.LabelRef { return operand.LabelRef(name) }

func imm(n int) operand.Constant {
	if n < 0 || n > 127 {
		return operand.I32(n)
	}
	return operand.U8(n)
}

// at returns the address base+disp, plus an index if one is given.
func at(base reg.Register, disp int, index ...reg.Register) operand.Mem {
	m := operand.Mem{Base: base, Disp: disp}
	if len(index) > 0 {
		m = m.Idx(index[0], 1)
	}
	return m
}

// An instruction writes one instruction. Its last operand is the result.
type instruction = func(...operand.Op)

// three and four adapt avo's methods that take a fixed number of operands.
func three(f func(a, b, c operand.Op)) instruction {
	return func(ops ...operand.Op) { f(ops[0], ops[1], ops[2]) }
}

func four(f func(a, b, c, d operand.Op)) instruction {
	return func(ops ...operand.Op) { f(ops[0], ops[1], ops[2], ops[3]) }
}

// interleave writes independent steps with their instructions taking turns.
// That spaces out each chain of dependent instructions, so that fewer of them
// wait in the processor's scheduler.
func (a *asm) interleave(steps ...func()) {
	file, _ := a.Result() // errors come up again at the end
	functions := file.Functions()
	f := functions[len(functions)-1]
	start := len(f.Nodes)
	progress := map[ir.Node]float64{}
	for _, step := range steps {
		from := len(f.Nodes)
		step()
		for i, node := range f.Nodes[from:] {
			progress[node] = float64(i) / float64(len(f.Nodes)-from)
		}
	}
	slices.SortStableFunc(f.Nodes[start:], func(x, y ir.Node) int { return cmp.Compare(progress[x], progress[y]) })
}
