//go:build linux && (amd64 || arm64)

// Exporter serves each container's perf counters and GPU libraries to
// Prometheus. A container is a cgroup directly below the given one.
//
//	exporter -cgroups /sys/fs/cgroup/system.slice -events cycles,instructions
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/perfloom/perfloom/bpf"
	"github.com/perfloom/perfloom/perf/event"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9464", "serve on this `address`")
	parent := flag.String("cgroups", "/sys/fs/cgroup/system.slice", "the cgroup v2 `folder` that holds the containers")
	list := flag.String("events", "cycles,instructions,cpu-clock,page-faults,context-switches", "the `events` to count")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listener, err := net.Listen("tcp", *listen)
	if err == nil {
		log.Printf("serving http://%v/metrics", listener.Addr())
		err = serve(ctx, listener, *parent, *list)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// serve answers scrapes until ctx ends.
func serve(ctx context.Context, listener net.Listener, parent, list string) error {
	defer listener.Close()
	events, err := event.Parse(list)
	if err != nil {
		return err
	}
	// The tracer would take any other path as relative to the cgroup mount.
	if _, err := os.Stat(filepath.Join(parent, "cgroup.controllers")); err != nil || !filepath.IsAbs(parent) {
		return fmt.Errorf("%q is not the absolute path of a cgroup v2 folder", parent)
	}
	counters := &counterCollector{parent: parent, events: events, refused: make(map[string]bool)}
	defer counters.close()
	tracer, err := bpf.Start(bpf.Options{Cgroup: parent})
	if err != nil {
		return err
	}
	defer tracer.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(counters, libraryCollector{tracer})
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: 10 * time.Second}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(server.Serve(listener)) }()
	defer server.Close()

	if err = tracer.Summarize(ctx); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
