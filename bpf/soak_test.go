//go:build linux && (amd64 || arm64) && !guest

package bpf

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/internal/testenv"
)

var starts = flag.Int("starts", 20, "how many tracers TestSoak starts and closes")

// TestSoak closes tracers in the middle of reads, while their target forks without pause.
func TestSoak(t *testing.T) {
	st, cgroup := newStage(t), testenv.Cgroup(t)
	testenv.NoLeaks(t)
	a := st.start(t, cgroup, 0)
	a.dlopen(st.install(t, t.TempDir(), "libcuda.so.1"))
	a.tell("storm", -1)

	var left kernelObjectIDs
	tracers, ctx := errgroup.WithContext(t.Context())
	tracers.SetLimit(8) // so that their waits overlap, and the storm's work is shared
	kinds := backends(t)
	for i := 0; i < *starts && ctx.Err() == nil; i++ {
		opts := Options{PID: a.pid, Mappings: AllMappings, RingSize: 1, Backend: kinds[i/2%len(kinds)]}
		if i%2 == 1 {
			opts.PID, opts.Cgroup = 0, cgroup
		}
		tracers.Go(func() error {
			tr, err := Start(opts)
			if err != nil {
				return err
			}
			return errors.Join(left.add(tr), closeWhileReading(ctx, tr))
		})
		if (i+1)%500 == 0 {
			t.Logf("%d started", i+1)
		}
	}
	must(t, tracers.Wait())
	left.awaitGone(t)
}

func closeWhileReading(ctx context.Context, tr *Tracer) error {
	var wg sync.WaitGroup
	var last error
	reading := make(chan struct{})
	began := sync.OnceFunc(func() { close(reading) })
	wg.Go(func() {
		defer began()
		for ev, err := range tr.Events(ctx) {
			if last = err; ev.Op == Exit {
				began()
			}
		}
	})
	<-reading
	wg.Go(func() { tr.Summary(); tr.Dropped() })
	wg.Go(func() { _, _ = tr.Enable(), tr.Reset() }) // they may come after Close
	err := tr.Close()
	if wg.Wait(); !errors.Is(last, os.ErrClosed) {
		return fmt.Errorf("the loop ended with %w", last)
	}
	return err
}

// kernelObjectIDs name programs and maps, which the kernel frees a while after their last user.
type kernelObjectIDs struct {
	mu       sync.Mutex
	programs []ebpf.ProgramID
	maps     []ebpf.MapID
}

func (ids *kernelObjectIDs) add(tr *Tracer) error {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	for _, p := range tr.programs.Programs {
		info, err := p.Info()
		if err != nil {
			return err
		}
		id, _ := info.ID()
		maps, _ := info.MapIDs()
		ids.programs, ids.maps = append(ids.programs, id), append(ids.maps, maps...)
	}
	return nil
}

func (ids *kernelObjectIDs) awaitGone(t *testing.T) {
	end := time.Now().Add(time.Minute)
	awaitFreed(t, ids.programs, ebpf.ProgramGetNextID, end)
	awaitFreed(t, ids.maps, ebpf.MapGetNextID, end)
}

func awaitFreed[ID ~uint32](t *testing.T, ids []ID, next func(ID) (ID, error), end time.Time) {
	for _, id := range ids {
		for found, _ := next(id - 1); found == id; found, _ = next(id - 1) {
			if time.Now().After(end) {
				t.Fatalf("%T %d is still in the kernel", id, id)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func TestFiveMillionEvents(t *testing.T) {
	pairs := 2_500_000
	if testing.Short() {
		pairs /= 10
	}
	a := newStage(t).start(t, "", 0)
	// This ring holds a second of events, so that a busy machine does not fail the test.
	tr := startTracer(t, Options{PID: a.pid, Mappings: AllMappings, RingSize: 128 << 20})
	a.tell("flood", 1, pairs)
	a.tell("exit")
	counts := make([]int, Exit+1)
	for ev, err := range tr.Events(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		counts[ev.Op]++
	}
	check(t, "mmaps, munmaps and drops", []int{counts[Mmap], counts[Munmap], int(tr.Dropped())}, []int{pairs, pairs, 0})
}

func TestSummaryFollowsLiveProcesses(t *testing.T) {
	st := newStage(t)
	a := st.start(t, "", 0)
	tr := startTracer(t, Options{PID: a.pid, RingSize: 1})
	// The forks arrive and the exits do not, and nobody calls Summary.
	for range 8 {
		for range 40 {
			a.do("fork")
		}
		fillRing(t, st, a)
		a.do("storm", 15)
		for range 40 {
			a.do("exit")
		}
		drain(t, tr)
	}
	if n := len(tr.summary.procs); n > 160 || tr.Dropped() == 0 {
		t.Errorf("the summary holds %d processes after %d drops", n, tr.Dropped())
	}
}

func TestLoops(t *testing.T) {
	st, cgroup := newStage(t), testenv.Cgroup(t)
	testenv.NoLeaks(t)
	tr := startTracer(t, Options{Cgroup: cgroup, Mappings: AllMappings, Disabled: true})
	a := st.start(t, cgroup, 0)
	must(t, tr.Enable())
	mapTwice := func() []uint64 {
		return []uint64{uint64(a.mmap(0, page, anonymous)), uint64(a.mmap(0, page, anonymous))}
	}

	// A loop goes on where the last broke off, and runs alone.
	for _, addr := range mapTwice() {
		for ev, err := range tr.Events(t.Context()) {
			must(t, err)
			check(t, "address", ev.Addr, addr)
			for _, err := range tr.Drain() {
				checkError(t, err, nil, "another loop")
			}
			break
		}
	}

	// Drain ends even though events keep coming.
	mapTwice()
	n := 0
	for range tr.Drain() {
		if n++; n < 10 {
			mapTwice()
		}
	}
	check(t, "drained", n, 2)

	ctx, cancel := context.WithCancel(t.Context())
	var ends []error
	for _, err := range tr.Events(ctx) {
		cancel()
		ends = append(ends, err)
	}
	cancel()
	if len(ends) != 2 || !errors.Is(ends[1], context.Canceled) {
		t.Errorf("a canceled loop yielded %v", ends)
	}

	// Removing the cgroup ends the loop, after its last event.
	a.finish()
	must(t, os.Remove(cgroup))
	var last Event
	for ev, err := range tr.Events(t.Context()) {
		must(t, err)
		last = ev
	}
	check(t, "last event", last.Op, Exit)

	must(t, tr.Close())
	must(t, tr.Close())
	_, err := tr.Skipped()
	for _, err := range tr.Drain() {
		ends = []error{err}
	}
	for _, err := range append(ends, err, tr.Summarize(t.Context()), tr.Enable(), tr.Disable(), tr.Reset()) {
		checkError(t, err, os.ErrClosed, "")
	}
}

func TestSummarize(t *testing.T) {
	st := newStage(t)
	lib := st.install(t, t.TempDir(), "libcuda.so.1")
	a := st.start(t, "", 0)
	tr := startTracer(t, Options{PID: a.pid, RingSize: 1})
	a.dlopen(lib)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- tr.Summarize(ctx) }()
	for end := time.Now().Add(time.Minute); len(tr.Summary()[0].Libraries) == 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("the load did not reach the summary")
		}
	}
	cancel()
	checkError(t, <-ended, context.Canceled, "")

	a.finish()
	must(t, tr.Summarize(t.Context()))
	check(t, "summary", tr.Summary(), nil)
}

func TestTargetAlreadyExited(t *testing.T) {
	a := newStage(t).start(t, "", 0)
	a.in.Close()
	must(t, unix.Waitid(unix.P_PID, a.pid, nil, unix.WEXITED|unix.WNOWAIT, nil))
	tr := startTracer(t, Options{PID: a.pid})
	for ev, err := range tr.Events(t.Context()) {
		t.Errorf("a zombie gave %v, %v", ev, err)
	}
	check(t, "summary", tr.Summary(), nil)
}

// Whichever step runs out of descriptors must say so, and leave nothing behind.
func TestLowDescriptorLimit(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	st := newStage(t)
	testenv.NoLeaks(t)
	a := st.start(t, "", 0)
	a.do("fork")
	a.dlopen(st.install(t, t.TempDir(), "libcuda.so.1"))
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	for n := uint64(3); n < 100; n++ {
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: limit.Max}))
		tr, err := Start(Options{PID: a.pid})
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		if err == nil {
			check(t, "existing loads", len(drain(t, tr)), 1)
			must(t, tr.Close())
			return
		}
		checkError(t, err, unix.EMFILE, "ulimit -n")
	}
	t.Error("no limit was enough")
}
