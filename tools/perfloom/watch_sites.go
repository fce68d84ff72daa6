//go:build linux

package main

import (
	"runtime"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

// sites names the code behind a command's hits. It learns the mappings from
// records, because the command may be gone by the time a hit is printed.
type sites struct {
	pid      int
	sideBand *perf.Sampler
	tracker  record.Tracker
	resolver *symbol.Resolver
	frames   []symbol.Frame
	replaced bool // the command has called exec, so its hits belong to the mappings before that
}

func followSites(resolver *symbol.Resolver, cmd *perf.Cmd) (*sites, error) {
	s, err := perf.Sample(cmd.FollowChildren(false), perf.SampleOptions{Processes: true, UserFallback: true})
	return &sites{pid: cmd.PID(), sideBand: s, resolver: resolver}, err
}

func (s *sites) close() { s.sideBand.Close() }

// of returns the frames at a hit's access, innermost first, or none if it has
// no name. They are valid until the next call.
func (s *sites) of(hit perf.Hit) ([]symbol.Frame, error) {
	for rec, err := range s.sideBand.Drain() {
		if err != nil {
			return nil, err
		}
		if comm, ok := rec.(*record.Comm); ok && comm.Exec() && comm.Time != 0 {
			s.replaced = true
		}
		if !s.replaced {
			s.tracker.Update(rec)
		}
	}
	pc := hit.PC
	if runtime.GOARCH == "amd64" {
		pc-- // it is past the access
	}
	m := s.tracker.Find(s.pid, record.ModeUser, pc)
	if m == nil || hit.Async { // a late signal's PC is not the access's
		return nil, nil
	}
	// An error only says why there is no name.
	s.frames, _ = s.resolver.AppendFrames(s.frames[:0],
		symbol.Mapping{PID: s.pid, Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Path, BuildID: m.BuildID, Inode: m.Inode}, pc)
	return s.frames, nil
}
