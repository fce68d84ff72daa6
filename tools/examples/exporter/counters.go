//go:build linux && (amd64 || arm64)

package main

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/perfloom/perfloom/perf"
	"github.com/perfloom/perfloom/perf/event"
)

var eventsDesc = prometheus.NewDesc("perfloom_events_total",
	"Events counted in a container since the first scrape that saw it.", []string{"container", "event"}, nil)

// A counterCollector counts events in each cgroup below parent.
type counterCollector struct {
	parent string
	events []event.Event

	mu         sync.Mutex
	containers map[string]*container
	refused    map[string]bool // the events whose refusal has been logged
}

type container struct {
	folder  fs.FileInfo // a container that restarts has a new cgroup of the same name
	counter *perf.Counter
	last    []perf.Reading
	totals  []float64
}

func (c *counterCollector) Describe(descs chan<- *prometheus.Desc) { descs <- eventsDesc }

func (c *counterCollector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.discover(); err != nil {
		metrics <- prometheus.NewInvalidMetric(eventsDesc, err)
	}
	for name, each := range c.containers {
		readings, err := each.counter.Append(nil)
		if err != nil {
			metrics <- prometheus.NewInvalidMetric(eventsDesc, err)
			continue
		}
		for i, r := range readings {
			if r.Err != nil {
				if !c.refused[r.Event.Name] {
					c.refused[r.Event.Name] = true
					log.Printf("left out: %v", r.Err)
				}
				continue
			}
			// A scaled total can fall when multiplexing changes, which Prometheus
			// would take for a restart. A sum of scaled differences cannot.
			if value, counted := r.Sub(each.last[i]).Value(); counted {
				each.totals[i] += value
				each.last[i] = r
			}
			metrics <- prometheus.MustNewConstMetric(eventsDesc, prometheus.CounterValue, each.totals[i], label(name), r.Event.Name)
		}
	}
}

// discover opens counters for new containers, and closes those of the ones that have gone.
func (c *counterCollector) discover() error {
	entries, err := os.ReadDir(c.parent)
	if err != nil {
		return err
	}
	now := make(map[string]*container)
	for _, entry := range entries {
		name := entry.Name()
		folder, err := entry.Info()
		if err != nil || !folder.IsDir() {
			continue
		}
		if old := c.containers[name]; old != nil && os.SameFile(old.folder, folder) {
			now[name] = old
			delete(c.containers, name)
			continue
		}
		counter, err := perf.Count(perf.Cgroup(filepath.Join(c.parent, name)), perf.CountOptions{Partial: true}, c.events...)
		if err == nil {
			now[name] = &container{folder, counter, make([]perf.Reading, len(c.events)), make([]float64, len(c.events))}
		} else if !errors.Is(err, fs.ErrNotExist) {
			log.Printf("%q: %v", name, err)
		}
	}
	c.replace(now)
	return nil
}

func (c *counterCollector) replace(containers map[string]*container) {
	for _, gone := range c.containers {
		gone.counter.Close()
	}
	c.containers = containers
}

func (c *counterCollector) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(nil)
}

// label makes a name that someone else chose fit for Prometheus.
func label(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
