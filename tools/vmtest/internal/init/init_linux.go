package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/perfloom/perfloom/tools/vmtest/internal/plan"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("init: ")
	if os.Getpid() != 1 {
		log.Fatal("not the first process of a guest")
	}
	if err := run(); err != nil {
		log.Print(err)
	}
	// Wait for the console to drain, as tcdrain does.
	if err := unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1); err != nil {
		log.Print(err)
	}
	log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
}

func run() error {
	if err := mountAll(); err != nil {
		return err
	}
	b, err := os.ReadFile(plan.Path)
	if err != nil {
		return err
	}
	var p plan.Plan
	if err := json.Unmarshal(b, &p); err != nil {
		return err
	}
	for _, pkg := range p.Packages {
		start := time.Now()
		r := plan.Result{ImportPath: pkg.ImportPath}
		if err := test(&p, pkg); err != nil {
			r.Failure = err.Error()
		}
		r.Elapsed = time.Since(start)
		fmt.Println(p.Format(r))
	}
	return nil
}

func mountAll() error {
	for _, m := range []struct{ kind, dir string }{
		{"proc", "/proc"},
		{"sysfs", "/sys"},
		{"devtmpfs", "/dev"},
		{"devpts", "/dev/pts"},
		{"tmpfs", "/tmp"},
		{"cgroup2", "/sys/fs/cgroup"},
		{"tracefs", "/sys/kernel/tracing"},
	} {
		if err := os.MkdirAll(m.dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.kind, m.dir, m.kind, 0, ""); err != nil {
			return fmt.Errorf("mounting %s on %s: %w", m.kind, m.dir, err)
		}
	}
	// The kernel gives new cgroups the perf_event controller only once another is enabled.
	return os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+pids"), 0)
}

// test runs one test binary. Meanwhile it reaps orphans, as tests expect of init.
func test(p *plan.Plan, pkg plan.Package) error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	pid, err := syscall.ForkExec(pkg.Binary, append([]string{pkg.Binary}, p.Args...), &syscall.ProcAttr{
		Dir:   pkg.Dir,
		Env:   p.Env,
		Files: []uintptr{null.Fd(), os.Stdout.Fd(), os.Stdout.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return err
	}
	for {
		var status unix.WaitStatus
		reaped, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return err
		case reaped != pid:
		case status.Signaled():
			return fmt.Errorf("signal: %v", status.Signal())
		case status.ExitStatus() != 0:
			return fmt.Errorf("exit status %d", status.ExitStatus())
		default:
			return nil
		}
	}
}
