//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/event"
	"github.com/perfloom/perfloom/perf/symbol"
)

type watchFlags struct {
	report       reportFlags
	offset, size uint64
	reads        bool
}

func newWatch() *cobra.Command {
	var flags watchFlags
	cmd := &cobra.Command{
		Use:   "watch SYMBOL -- CMD [ARG...]",
		Short: "Report who writes a variable",
		Long: `Run a command, and report each store that it makes to a variable.

SYMBOL is a variable of the executable, or an address such as 0x404028,
which is not moved along with a position-independent executable. All threads are
watched, but not children, and nothing after an exec.`,
		Example: "  perfloom watch counter -- ./server\n  perfloom watch main.config --offset 16 --size 8 --json -o hits.json -- ./app",
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("watch takes a symbol, then --, then a command")
			}
			return flags.report.write(cmd, true, func(r *report) error { return flags.watch(cmd, r, args[0], args[1:]) })
		},
	}
	flags.report.add(cmd)
	cmd.Flags().Uint64Var(&flags.offset, "offset", 0, "start `N` bytes into the variable")
	cmd.Flags().Uint64Var(&flags.size, "size", 0, "watch `N` bytes, at most 32 (default: the rest of the variable, or 1 at an address)")
	cmd.Flags().BoolVar(&flags.reads, "reads", false, "report loads too")
	return cmd
}

func (f *watchFlags) watch(cmd *cobra.Command, r *report, name string, argv []string) error {
	w, err := new(targetFlags).begin(cmd, argv)
	if err != nil {
		return err
	}
	defer w.close()
	resolver := symbol.NewResolver(symbol.Options{})
	events, err := f.watchpoints(resolver, w.command.PID(), name)
	if err != nil {
		return err
	}
	trap, err := perf.Trap(w.held, perf.TrapOptions{}, events...)
	if err != nil {
		return err
	}
	defer trap.Close()
	sites, err := followSites(resolver, w.held)
	if err != nil {
		return err
	}
	defer sites.close()
	if _, err := w.start(); err != nil {
		return err
	}
	if err := printHits(r, trap, sites); err != nil {
		return err
	}
	return w.wait()
}

// variable finds what a name or an address stands for. An address has no size
// of its own, and gets just enough for one byte to be watched.
func (f *watchFlags) variable(resolver *symbol.Resolver, pid int, name string) (symbol.Symbol, error) {
	if hex, ok := strings.CutPrefix(strings.ToLower(name), "0x"); ok {
		addr, err := strconv.ParseUint(hex, 16, 64)
		if err != nil {
			return symbol.Symbol{}, fmt.Errorf("%q is not a 64-bit address", name)
		}
		return symbol.Symbol{Addr: addr, Size: f.offset + 1}, nil
	}
	process, err := resolver.Process(pid)
	if err != nil {
		return symbol.Symbol{}, err
	}
	v, err := process.Lookup(name)
	if errors.Is(err, symbol.ErrNotFound) {
		err = fmt.Errorf("%w; it must be in the executable's own symbol table, not in a library's", err)
	}
	return v, err
}

// maxWatchpoints is how many most CPUs have.
const maxWatchpoints = 4

// watchpoints covers a variable with aligned ranges of up to eight bytes.
func (f *watchFlags) watchpoints(resolver *symbol.Resolver, pid int, name string) ([]event.Event, error) {
	v, err := f.variable(resolver, pid, name)
	if err != nil {
		return nil, err
	}
	addr, size := v.Addr+f.offset, f.size
	if size == 0 {
		if f.offset >= v.Size {
			return nil, fmt.Errorf("%s has %d bytes, so none at offset %d; give --size", name, v.Size, f.offset)
		}
		size = v.Size - f.offset
	}

	access := event.Write
	if f.reads {
		access = event.ReadWrite
	}
	var events []event.Event
	for rest := size; rest > 0; {
		if len(events) == maxWatchpoints {
			return nil, fmt.Errorf("%d bytes of %s take more than %d watchpoints; choose fewer with --offset and --size", size, name, maxWatchpoints)
		}
		n := uint64(1) << min(bits.TrailingZeros64(addr), bits.Len64(rest)-1, 3)
		events = append(events, event.Watchpoint(addr, int(n), access))
		addr, rest = addr+n, rest-n
	}
	return events, nil
}

type watchLine struct {
	Addr     address `json:"addr"`
	PC       address `json:"pc"`
	Function text    `json:"function"`
	File     text    `json:"file,omitempty"`
	Line     int     `json:"line,omitempty"`
	// InlinedIn is the outermost function, which says more where the innermost is an atomic store.
	InlinedIn text `json:"inlined_in,omitempty"`
	TID       int  `json:"tid"`
	Async     bool `json:"async,omitempty"` // the PC is not the access's
}

func newWatchLine(hit perf.Hit, frames []symbol.Frame) watchLine {
	l := watchLine{Addr: address(hit.Addr), PC: address(hit.PC), TID: hit.TID, Async: hit.Async}
	if len(frames) > 0 {
		l.Function, l.File, l.Line = text(frames[0].Function), text(frames[0].File), frames[0].Line
	}
	if len(frames) > 1 {
		l.InlinedIn = text(frames[len(frames)-1].Function)
	}
	return l
}

// printHits reports until the command has exited.
func printHits(r *report, trap *perf.Trapper, sites *sites) error {
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	for {
		hit, err := trap.Next(noWait)
		if errors.Is(err, context.Canceled) {
			if err = r.Flush(); err == nil {
				hit, err = trap.Next(context.Background())
			}
		}
		if errors.Is(err, io.EOF) {
			return printLosses(r, trap, sites)
		}
		if err != nil {
			return err
		}
		frames, err := sites.of(hit)
		if err != nil {
			return err
		}
		if err := newWatchLine(hit, frames).print(r); err != nil {
			return err
		}
	}
}

func (l watchLine) print(r *report) error {
	if r.json {
		return r.object(l)
	}
	r.printf("tid %d  addr %v  pc %v  %v", l.TID, l.Addr, l.PC, cmp.Or(l.Function, "?"))
	if l.File != "" {
		r.printf("  %v:%d", l.File, l.Line)
	}
	if l.InlinedIn != "" {
		r.printf("  inlined in %v", l.InlinedIn)
	}
	if l.Async {
		r.printf("  (while SIGTRAP was blocked; the pc is where it was unblocked)")
	}
	return r.WriteByte('\n')
}

type watchLosses struct {
	Dropped uint64 `json:"dropped"`        // hits
	Lost    uint64 `json:"lost,omitempty"` // side-band records
}

func printLosses(r *report, trap *perf.Trapper, sites *sites) error {
	dropped, dropErr := trap.Dropped()
	lost, lostErr := sites.sideBand.Lost()
	if err := errors.Join(dropErr, lostErr); err != nil {
		return err
	}
	return watchLosses{dropped, lost}.print(r)
}

func (l watchLosses) print(r *report) error {
	if l == (watchLosses{}) {
		return nil
	}
	if err := r.Flush(); err != nil { // the notes come after the hits
		return err
	}
	if l.Dropped > 0 {
		r.note("%d hits are missing: a thread blocked SIGTRAP, one instruction or system call made several, or the report fell behind", l.Dropped)
	}
	if l.Lost > 0 {
		r.note("%d records of mappings and threads were lost, so code that was loaded meanwhile may have no name, or a wrong one", l.Lost)
	}
	if !r.json {
		return nil
	}
	return r.object(l)
}
