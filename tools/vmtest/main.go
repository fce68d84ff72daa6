// Vmtest runs Go tests on Debian's kernels under QEMU.
//
// Usage:
//
//	go run ./tools/vmtest [flags] PACKAGE...
//
// It builds each package's tests with the tag "guest", boots each guest once
// and runs them there as root. See docs/vmtest.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// config is the parsed command line.
type config struct {
	guests    []guest
	patterns  []string
	run       string
	bench     string
	benchtime string
	verbose   bool
	update    bool
	cpus      int
	timeout   time.Duration
}

func main() {
	cfg, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "vmtest:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, cfg, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vmtest:", err)
		os.Exit(1)
	}
}

func parseFlags(args []string, usage io.Writer) (config, error) {
	var cfg config
	fs := flag.NewFlagSet("vmtest", flag.ContinueOnError)
	fs.SetOutput(usage)
	names := fs.String("guest", guestNames(), "the guests to boot, separated by commas")
	fs.StringVar(&cfg.run, "run", "", "run only the tests that match this `regexp`")
	fs.StringVar(&cfg.bench, "bench", "", "also run the benchmarks that match this `regexp`")
	fs.StringVar(&cfg.benchtime, "benchtime", "1s", "run each benchmark for this `time`, or Nx times")
	fs.BoolVar(&cfg.verbose, "v", false, "print each test's name and log")
	fs.BoolVar(&cfg.update, "update", false, "fetch Debian's current kernels even if others are cached")
	fs.IntVar(&cfg.cpus, "cpus", 2, "the number of CPUs in a guest")
	fs.DurationVar(&cfg.timeout, "timeout", 30*time.Minute, "the longest that one guest may run")
	if err := fs.Parse(args); err != nil {
		return cfg, err
	}
	cfg.patterns = fs.Args()
	switch {
	case len(cfg.patterns) == 0:
		return cfg, errors.New("no packages named; usage: vmtest [flags] PACKAGE")
	case cfg.cpus < 1:
		return cfg, errors.New("-cpus must be at least 1")
	case cfg.timeout <= 0:
		return cfg, errors.New("-timeout must be positive")
	}
	var err error
	cfg.guests, err = selectGuests(*names)
	return cfg, err
}

// run tests on every guest, going on after a failure.
func run(ctx context.Context, cfg config, out io.Writer) error {
	var errs []error
	for _, g := range cfg.guests {
		if err := testOn(ctx, g, cfg, out); err != nil {
			errs = append(errs, fmt.Errorf("guest %s: %w", g.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

func testOn(ctx context.Context, g guest, cfg config, out io.Writer) error {
	work, err := os.MkdirTemp("", "vmtest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)

	kernel, err := findKernel(ctx, g, cfg.update, out)
	if err != nil {
		return err
	}
	initrd, p, err := buildInitrd(ctx, g, cfg, work)
	if err != nil {
		return err
	}
	return boot(ctx, g.qemuCommand(kernel, initrd, cfg.cpus), cfg.timeout, newReport(g.name, p, out))
}
