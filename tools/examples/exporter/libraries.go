//go:build linux && (amd64 || arm64)

package main

import (
	"path"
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

// A libraryCollector reports the GPU libraries in each cgroup below parent.
type libraryCollector struct {
	parent string
	tracer *bpf.Tracer
}

func (c libraryCollector) Describe(descs chan<- *prometheus.Desc) {
	descs <- libraryDesc
	descs <- droppedDesc
}

func (c libraryCollector) Collect(metrics chan<- prometheus.Metric) {
	processes := make(map[[3]string]float64)
	for _, p := range c.tracer.Summary() {
		for _, lib := range p.Libraries {
			processes[[3]string{label(c.container(p.Cgroup)), label(lib.Name), label(lib.Version)}]++
		}
	}
	for labels, n := range processes {
		metrics <- prometheus.MustNewConstMetric(libraryDesc, prometheus.GaugeValue, n, labels[:]...)
	}
	metrics <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(c.tracer.Dropped()))
}

// container returns the name of the cgroup below parent that holds a cgroup,
// whose path starts at the mount.
func (c libraryCollector) container(cgroup string) string {
	for ; len(cgroup) > 1; cgroup = path.Dir(cgroup) {
		if dir := path.Dir(cgroup); dir == "/" || strings.HasSuffix(path.Clean(c.parent), dir) {
			return path.Base(cgroup)
		}
	}
	return ""
}
