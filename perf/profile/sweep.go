package profile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/perfloom/perfloom/internal/host"
	"github.com/perfloom/perfloom/perf/record"
	"github.com/perfloom/perfloom/perf/symbol"
)

// A sweeper makes a tracker forget what has gone without a record: removed
// cgroups, and processes whose exit was lost or happened out of sight.
type sweeper struct {
	cgroups []uint64 // those that the tracker knows
}

// sweepAbove is how many processes or cgroups are kept without asking whether they exist.
const sweepAbove = 4096

// sweep spares whatever has samples in the draft, since more may be on their way.
func (s *sweeper) sweep(t *record.Tracker, roots symbol.Roots, d *draft) {
	pids, cgroups := map[int]bool{}, map[uint64]bool{}
	for o := range d.origins {
		pids[o.pid], cgroups[o.cgroupID] = true, true
	}
	machine := host.Roots{Proc: roots.Proc, Sys: roots.Sys}

	if tracked := slices.Collect(t.Processes()); len(tracked) > sweepAbove {
		live, err := machine.Processes()
		for _, pid := range tracked {
			if _, found := slices.BinarySearch(live, pid); err == nil && !found && !pids[pid] {
				t.Forget(pid)
			}
		}
	}

	if len(s.cgroups) <= sweepAbove {
		return
	}
	slices.Sort(s.cgroups)
	mount, mountErr := machine.Cgroup(".", "perf_event")
	s.cgroups = slices.DeleteFunc(slices.Compact(s.cgroups), func(id uint64) bool {
		_, err := os.Stat(filepath.Join(mount, t.Cgroup(id)))
		gone := !cgroups[id] && (mountErr != nil || errors.Is(err, fs.ErrNotExist))
		if gone {
			t.ForgetCgroup(id)
		}
		return gone
	})
}
