//go:build linux && (amd64 || arm64)

package main

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/perfloom/perfloom/internal/testenv"
	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

type watchObject struct {
	Addr, PC, Function, File string
	InlinedIn                string `json:"inlined_in"`
	Line, TID                int
}

func runWatch(t *testing.T, args ...string) outcome {
	t.Helper()
	o := outcomeOf(t, perfloomCommand(t, append([]string{"watch"}, args...)...))
	if strings.Contains(o.stderr, "perf_event_paranoid") {
		testenv.Missing(t, "%s", o.stderr)
	}
	if o.status != 3 {
		t.Fatalf("status %d, want the command's 3\n%.500s", o.status, o.stderr)
	}
	return o
}

func TestWatchReportsEveryStore(t *testing.T) {
	o := runWatch(t, "counter", "--json", "--", testenv.CProgram(t, "testdata/watched.c"))
	functions, threads := make(map[string]int), make(map[int]int)
	for _, hit := range objects[watchObject](t, o.stderr) {
		functions[hit.Function]++
		threads[hit.TID]++
		if line := map[string]int{"set_even": 14, "set_odd": 15}[hit.Function]; hit.Addr+"\n" != o.stdout ||
			!strings.HasPrefix(hit.PC, "0x") || !strings.HasSuffix(hit.File, "watched.c") || hit.Line != line {
			t.Fatalf("hit %+v, but the variable is at %s", hit, o.stdout)
		}
	}
	if want := map[string]int{"set_even": 500, "set_odd": 500}; !maps.Equal(functions, want) || len(threads) != 4 {
		t.Errorf("got %v in the threads %v, want %v in four", functions, threads, want)
	}
}

func TestWatchNamesLibraryCodeAfterItIsGone(t *testing.T) {
	o := runWatch(t, "rest", "--", testenv.CProgram(t, "testdata/watched.c"), "exec")
	// Without libc's debug file, the store is in a function that has no symbol.
	if lines := strings.Count(o.stderr, "\n"); lines != 1 || !strings.HasPrefix(o.stderr, "tid ") || strings.Contains(o.stderr, "watched.c") {
		t.Errorf("want one store, by libc:\n%s", o.stderr)
	}
}

func TestWatchBlamesNoFunctionForALateSignal(t *testing.T) {
	o := runWatch(t, "counter", "--", testenv.CProgram(t, "testdata/watched.c"), "blocked")
	hit, note, _ := strings.Cut(o.stderr, "\n")
	if !strings.Contains(hit, "  ?  (while SIGTRAP was blocked") || !strings.HasPrefix(note, "perfloom: 2 hits are missing") {
		t.Errorf("want one hit with no function, and then a note of two more:\n%s", o.stderr)
	}
}

func TestWatchNamesWhereAStoreIsInlined(t *testing.T) {
	o := runWatch(t, "counter", "--json", "--", testenv.CProgram(t, "testdata/watched.c"), "inline")
	if hits := objects[watchObject](t, o.stderr); len(hits) != 1 || hits[0].Function != "set_inline" || hits[0].InlinedIn != "main" {
		t.Errorf("got %+v, want set_inline in main", hits)
	}
}

// A program may map far more code than a ring tells of before its first hit.
func TestWatchFollowsMappingsBetweenHits(t *testing.T) {
	needEvents(t)
	in, rounds, inErr := os.Pipe()
	answers, out, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	for _, f := range []*os.File{in, rounds, answers, out} {
		defer f.Close()
	}
	remapper := exec.Command(testenv.CProgram(t, "testdata/remapper.c"))
	remapper.Stdin, remapper.Stdout = in, out
	cmd, err := perf.Command(remapper)
	if err != nil {
		t.Fatal(err)
	}
	defer cmd.Kill() //nolint:errcheck // it is there to be killed
	s, err := followSites(symbol.NewResolver(symbol.Options{}), cmd)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	remap := func() (addr uint64) {
		_, writeErr := rounds.WriteString(".")
		if _, err := fmt.Fscanln(answers, &addr); errors.Join(writeErr, err) != nil {
			t.Fatal(writeErr, err)
		}
		return addr
	}

	// One round fits in a ring, and all together do not.
	for round := 1; round <= 20; round++ {
		addr := remap()
		await(t, "a mapping to be noticed", func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			m := s.tracker.Find(s.pid, record.ModeUser, addr)
			return m != nil && m.Offset+addr-m.Start == uint64(round*os.Getpagesize())
		})
	}
	if lost, err := s.sideBand.Lost(); lost != 0 || err != nil {
		t.Errorf("%d records were lost: %v", lost, err)
	}
}

func TestWatchTellsOfLostMappings(t *testing.T) {
	var out, notes strings.Builder
	r := &report{Writer: bufio.NewWriter(&out), json: true, notes: &notes}
	if err := errors.Join(watchLosses{}.print(r), watchLosses{Lost: 7}.print(r), r.Flush()); err != nil ||
		out.String() != `{"dropped":0,"lost":7}`+"\n" || !strings.HasPrefix(notes.String(), "perfloom: 7 records of mappings") {
		t.Errorf("got %q, %q and %v", &out, &notes, err)
	}
}

func TestWatchRefusals(t *testing.T) {
	program := testenv.CProgram(t, "testdata/watched.c")
	refuse(t, "a symbol, then --", "watch", "counter", program)
	refuse(t, "executable's own symbol table", "watch", "nothing", "--", program)
	refuse(t, `"0xzz" is not a 64-bit address`, "watch", "0xzz", "--", program)
	refuse(t, "64 bytes of big take more than 4 watchpoints", "watch", "big", "--", program)
	refuse(t, "none at offset 8", "watch", "counter", "--offset", "8", "--", program)
}
