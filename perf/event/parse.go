package event

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

// Limits on an event list, far above what a machine could count.
const (
	maxListSize = 1 << 20 // bytes
	maxEvents   = 1 << 16 // after globs and PMUs are expanded
	maxCPUs     = 1 << 24 // of all the events together
)

// Parse is [Catalog.Parse] for this machine.
func Parse(list string) ([]Event, error) { return Catalog{}.Parse(list) }

// Parse returns the events of a list in the syntax of "perf stat -e":
//
//	cycles,page-faults:u       hardware and software events, with modifiers
//	{cycles,instructions}:k    a group
//	LLC-load-misses,r1a8,1:2   cache, raw and numeric events
//	sched:sched_*              tracepoints
//	mem:0x1000/8:w             a watchpoint
//	cpu/event=0x3c,name=c/u    any PMU's terms
//	msr/tsc/,tsc               an alias, with or without its PMU
//
// The result is flat. A glob gives an event for each match, a hardware event
// one for each kind of core, and "uncore_imc/.../" one for each numbered PMU.
// A group of such events becomes a group for each PMU.
//
// Spaces between words are ignored. Letter case matters only in modifiers and
// tracepoints. An unknown name gives an [*UnknownError]. A list may be up to
// 1 MiB long, and stand for up to 65,536 events.
func (c Catalog) Parse(list string) ([]Event, error) {
	if len(list) > maxListSize {
		return nil, fmt.Errorf("event list: longer than %d bytes", maxListSize)
	}
	groups, err := parseList(list)
	if err != nil {
		return nil, fmt.Errorf("event list: %w", err)
	}
	r := newResolver(c)
	var events []Event
	for _, g := range groups {
		if events, err = r.appendGroup(events, g); err != nil {
			return nil, err
		}
	}
	return events, nil
}

// A match is one of the events that a spec stands for.
type match struct {
	Event
	spec  *spec
	pmu   string // set if only events of the same PMU can share a group with it
	fixed bool   // its name was given by a term
}

var errTooMany = fmt.Errorf("event list: more than %d events", maxEvents)

func (r *resolver) appendGroup(events []Event, g group) ([]Event, error) {
	var matches []match
	split := false
	for i := range g.members {
		s := &g.members[i]
		found, err := r.resolve(s)
		if err = cmp.Or(err, checkModifiers(s.modifiers), checkModifiers(g.modifiers)); err != nil {
			return nil, fmt.Errorf("event %.200q: %w", s.text, err)
		}
		split = split || len(found) > 1 && found[0].pmu != ""
		if matches = append(matches, found...); len(matches) > maxEvents {
			return nil, errTooMany
		}
		for _, m := range found {
			if r.cpus += len(m.CPUs); r.cpus > maxCPUs {
				return nil, fmt.Errorf("event list: its events name more than %d CPUs in all", maxCPUs)
			}
		}
	}

	parts := slices.Values([][]match{matches})
	switch {
	case !g.braces:
		parts = slices.Chunk(matches, 1)
	case split:
		parts = byPMU(matches)
	}
	for part := range parts {
		for i, m := range part {
			m.Member = i > 0
			if err := m.modify(m.spec.modifiers + g.modifiers); err != nil {
				return nil, fmt.Errorf("event %.200q: %w", m.spec.text, err)
			}
			if !m.fixed {
				m.Name = withModifiers(m.Name, g.modifiers)
			}
			events = append(events, m.Event)
		}
		if len(events) > maxEvents {
			return nil, errTooMany
		}
	}
	return events, nil
}

// byPMU yields a group for each PMU, as the kernel demands. Software events
// and the like join every group, because each runs only part of the time.
func byPMU(matches []match) iter.Seq[[]match] {
	return func(yield func([]match) bool) {
		seen := map[string]bool{"": true}
		for _, first := range matches {
			if seen[first.pmu] {
				continue
			}
			seen[first.pmu] = true
			var part []match
			for _, m := range matches {
				if m.pmu == "" {
					m.pmu, m.CPUs = first.pmu, first.CPUs
				}
				if m.pmu == first.pmu {
					part = append(part, m)
				}
			}
			if !yield(part) {
				return
			}
		}
	}
}
