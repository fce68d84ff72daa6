//go:build linux && (amd64 || arm64)

package main

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/perfloom/perfloom/bpf"
)

var (
	libraryDesc = prometheus.NewDesc("perfloom_gpu_library_processes",
		"Processes of a container that have loaded a GPU library.", []string{"container", "library", "version"}, nil)
	droppedDesc = prometheus.NewDesc("perfloom_gpu_dropped_events_total",
		"Events that did not fit in the tracer's ring.", nil, nil)
)

// A libraryCollector reports the GPU libraries in each cgroup below the traced one.
type libraryCollector struct{ tracer *bpf.Tracer }

func (c libraryCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- libraryDesc
	descs <- droppedDesc
}

func (c libraryCollector) Collect(metrics chan<- prometheus.Metric) {
	parent := strings.TrimSuffix(c.tracer.Cgroup(), "/") + "/"
	processes := make(map[[3]string]float64)
	for _, p := range c.tracer.Summary() {
		below, ok := strings.CutPrefix(p.Cgroup, parent)
		if !ok || below == "" {
			continue // it is in no container
		}
		container, _, _ := strings.Cut(below, "/")
		has := make(map[[3]string]bool) // it may have one version under two paths
		for _, lib := range p.Libraries {
			has[[3]string{label(container), label(lib.Name), label(lib.Version)}] = true
		}
		for labels := range has {
			processes[labels]++
		}
	}
	for labels, n := range processes {
		metrics <- prometheus.MustNewConstMetric(libraryDesc, prometheus.GaugeValue, n, labels[:]...)
	}
	metrics <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(c.tracer.Dropped()))
}
