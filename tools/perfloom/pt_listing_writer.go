package main

import (
	"math"

	"github.com/perfloom/perfloom/pt/flow"
	"github.com/perfloom/perfloom/pt/recording"
)

// A listingWriter decodes one input, and writes its listings in order.
type listingWriter struct {
	*report
	losses
	style listingStyle
	meter *progress

	traces []recording.Trace // of the current span
	begun  int               // how many of them were announced

	// The last that were written.
	time   uint64
	thread threadLine
}

func newListingWriter(r *report, style listingStyle) *listingWriter {
	return &listingWriter{report: r, style: style, thread: threadLine{CPU: math.MinInt}}
}

func (w *listingWriter) list(s *flowSource) error {
	w.meter = startProgress(s.name, int64(len(s.raw)))
	defer w.meter.stop() //nolint:errcheck // it cannot fail
	if s.recorded == nil {
		return w.listParallel(s, s.raw, nil)
	}
	return w.listRecording(s)
}

// listRecording uses all cores for a stream that stays in one address space. In
// any other, each span needs the decoder's state from the one before.
func (w *listingWriter) listRecording(s *flowSource) (err error) {
	d, l := flow.NewDecoder(nil, s.image, s.opts), newListing(w.style, nil)
	var offset int64 // in the stream
	for span := range s.spans {
		if !span.Traces[0].Continues {
			d.Restart()
			offset = 0
		}
		starts := make([]int64, len(span.Traces))
		for i, t := range span.Traces {
			starts[i], offset = offset, offset+int64(len(t.Data))
		}
		w.style.mappings, w.traces, w.begun = span.Traces[0].Space, span.Traces, 0
		w.announce(1)
		if span.Whole {
			err = w.listParallel(s, span.Data, starts)
		} else {
			d.Reset(span.Data)
			l.enter(w.style.mappings, starts)
			err = w.listSerial(d, l)
			w.meter.done.Add(int64(len(span.Data)))
		}
		if err != nil {
			return err
		}
		if w.announce(len(span.Traces)); endsInLoss(span) {
			w.writeLost()
		}
	}
	return nil
}

// listParallel decodes and formats on all cores.
func (w *listingWriter) listParallel(s *flowSource, trace []byte, starts []int64) error {
	list := func(d *flow.Decoder) *listing {
		l := newListing(w.style, starts)
		l.fill(d, math.MaxInt)
		return l
	}
	before := w.meter.done.Load()
	for l := range flow.Parallel(trace, s.image, s.opts, list) {
		w.add(l.result)
		if err := w.write(l); err != nil {
			return err
		}
		w.meter.done.Store(before + l.offset)
	}
	return nil
}

func (w *listingWriter) listSerial(d *flow.Decoder, l *listing) error {
	const batch = 1 << 16 // steps
	for more := true; more; {
		more = l.fill(d, batch)
		if err := w.write(l); err != nil {
			return err
		}
	}
	w.add(l.result)
	return nil
}

// write writes the steps of l, and takes them out of it.
func (w *listingWriter) write(l *listing) error {
	for _, step := range l.steps {
		switch step {
		case timeStep:
			w.writeTime(l.times[0])
			l.times = l.times[1:]
		case traceStep:
			w.announce(l.counts[0])
			l.counts = l.counts[1:]
		default:
			if _, err := w.Write(l.texts[step]); err != nil {
				return err
			}
		}
	}
	l.drain()
	return nil
}

// writeTime leaves out the repeat with which a piece of a trace may start.
func (w *listingWriter) writeTime(tsc uint64) {
	switch {
	case tsc == w.time:
	case w.json:
		w.printf(`{"event":"time","tsc":%d}`+"\n", tsc)
	default:
		w.printf("# time %d\n", tsc)
	}
	w.time = tsc
}

// announce names the threads of the span's first n traces, as far as it has not yet.
func (w *listingWriter) announce(n int) {
	for ; w.begun < n; w.begun++ {
		t := w.traces[w.begun]
		w.writeThread(threadLine{t.CPU, t.PID, t.TID, text(t.Comm)})
	}
}

// A threadLine says who ran the steps after it. A number is -1 if it is unknown.
type threadLine struct {
	CPU  int  `json:"cpu"`
	PID  int  `json:"pid"`
	TID  int  `json:"tid"`
	Comm text `json:"comm"`
}

func (w *listingWriter) writeThread(t threadLine) {
	switch {
	case t == w.thread:
	case w.json:
		w.printf("%s", appendObject(nil, struct {
			Event string `json:"event"`
			threadLine
		}{"thread", t}))
	case t.CPU < 0:
		w.printf("# thread %d/%d %v\n", t.PID, t.TID, t.Comm)
	default:
		w.printf("# thread %d/%d %v on cpu %d\n", t.PID, t.TID, t.Comm, t.CPU)
	}
	w.thread = t
}

func (w *listingWriter) writeLost() {
	if w.json {
		w.printf(`{"event":"lost"}` + "\n")
	} else {
		w.printf("# lost: the AUX buffer was full\n")
	}
}
