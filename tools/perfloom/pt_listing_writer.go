package main

import (
	"math"

	"github.com/perfloom/perfloom/pt/recording"
)

// A listingWriter writes the listings of one input, in order.
type listingWriter struct {
	*report
	losses
	begun int // how many of the span's traces were announced

	// The last that were written.
	time   uint64
	thread threadLine
}

func newListingWriter(r *report) *listingWriter {
	return &listingWriter{report: r, thread: threadLine{CPU: math.MinInt}}
}

func (w *listingWriter) write(l *listing) error {
	w.add(l.result)
	w.announce(l.traces[:min(len(l.traces), 1)])
	for _, step := range l.steps {
		switch step {
		case timeStep:
			w.writeTime(l.times[0])
			l.times = l.times[1:]
		case traceStep:
			w.announce(l.traces[:l.counts[0]])
			l.counts = l.counts[1:]
		default:
			if _, err := w.Write(l.texts[step]); err != nil {
				return err
			}
		}
	}
	if l.last {
		if w.announce(l.traces); endsInLoss(l.traces) {
			w.writeLost()
		}
		w.begun = 0
	}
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

// announce names the threads of a span's first traces, as far as it has not yet.
func (w *listingWriter) announce(traces []recording.Trace) {
	for ; w.begun < len(traces); w.begun++ {
		t := traces[w.begun]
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
