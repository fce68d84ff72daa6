package flow

import "iter"

// A Decoder walks a trace in steps, each of which is a [Block] or an [Event].
// It is not safe for concurrent use.
type Decoder struct {
	m  machine
	in input

	nextStep, nextEvent int // in what m has put out
	block               *Block
	event               *Event
}

// NewDecoder returns a decoder for trace, which it borrows.
func NewDecoder(trace []byte, img *Image, opts Options) *Decoder {
	d := new(Decoder)
	d.m.init(img, opts, opts.cacheBytes())
	d.Reset(trace)
	return d
}

// Reset starts on another trace, keeping the code that has been decoded. With
// [Options.Continue], the trace carries on from the last one, provided that
// Next has reached the end of that.
func (d *Decoder) Reset(trace []byte) {
	if !d.m.opts.Continue || !d.in.done {
		d.Restart()
	}
	d.begin()
	d.in.open(trace, d.m.opts.Continue)
}

// Restart abandons the trace. The next one does not continue it.
func (d *Decoder) Restart() {
	d.m.restart()
	d.in = input{done: true}
	d.discard()
}

func (d *Decoder) begin() {
	d.m.begin()
	d.discard()
}

// discard drops the steps that the machine has put out.
func (d *Decoder) discard() {
	d.m.steps, d.m.events = d.m.steps[:0], d.m.events[:0]
	d.nextStep, d.nextEvent, d.block, d.event = 0, 0, nil, nil
}

// Next moves to the next step, and reports whether there is one.
func (d *Decoder) Next() bool {
	for d.nextStep == len(d.m.steps) {
		d.discard()
		if !d.in.advance(&d.m) {
			return false
		}
	}
	b := &d.m.steps[d.nextStep]
	d.nextStep++
	if b.Instructions == nil {
		d.block, d.event = nil, &d.m.events[d.nextEvent]
		d.nextEvent++
		d.m.result.count(d.event)
		return true
	}
	if b.linked {
		d.m.result.Edges++
	}
	d.block, d.event = b, nil
	return true
}

// Block returns the current step, or nil if that is an event. It is valid until
// the next call of Next.
func (d *Decoder) Block() *Block { return d.block }

// Event returns the current step, or nil if that is a block. It is valid until
// the next call of Next.
func (d *Decoder) Event() *Event { return d.event }

// Result sums up the steps of this trace so far.
func (d *Decoder) Result() Result { return d.m.result }

// Instructions yields the instructions of the remaining steps. It passes over
// events, so ask [Decoder.Result] whether there were gaps.
func (d *Decoder) Instructions() iter.Seq[Instruction] {
	return func(yield func(Instruction) bool) {
		for d.Next() {
			if d.block == nil {
				continue
			}
			for _, inst := range d.block.Instructions {
				if !yield(inst) {
					return
				}
			}
		}
	}
}

// Edges yields the edges of the remaining steps. It passes over events, so ask
// [Decoder.Result] whether there were gaps.
func (d *Decoder) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for d.Next() {
			if d.block == nil {
				continue
			}
			if e, ok := d.block.Edge(); ok && !yield(e) {
				return
			}
		}
	}
}
