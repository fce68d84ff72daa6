package record

import (
	"iter"
	"strconv"

	"github.com/perfloom/perfloom/perf/internal/wire"
	"github.com/perfloom/perfloom/uapi"
)

// Namespaces gives all the namespaces of a thread, after a clone, unshare or
// setns. Each is the device and inode that stat(2) gives for its link in
// /proc/PID/ns, or zero if the kernel was built without that kind.
type Namespaces struct {
	Header
	PID, TID int
	// Links is indexed by uapi's *_NS_INDEX constants. It is as long as the
	// record says, so it has the kinds that a later kernel adds too.
	Links []uapi.NSLinkInfo
}

// Type returns PERF_RECORD_NAMESPACES.
func (*Namespaces) Type() uapi.RecordType { return uapi.PERF_RECORD_NAMESPACES }

// Net returns the network namespace.
func (r *Namespaces) Net() uapi.NSLinkInfo { return r.link(uapi.NET_NS_INDEX) }

// UTS returns the namespace of the host name.
func (r *Namespaces) UTS() uapi.NSLinkInfo { return r.link(uapi.UTS_NS_INDEX) }

// IPC returns the namespace of System V IPC and message queues.
func (r *Namespaces) IPC() uapi.NSLinkInfo { return r.link(uapi.IPC_NS_INDEX) }

// PIDNamespace returns the namespace of process ids.
func (r *Namespaces) PIDNamespace() uapi.NSLinkInfo { return r.link(uapi.PID_NS_INDEX) }

// User returns the user namespace.
func (r *Namespaces) User() uapi.NSLinkInfo { return r.link(uapi.USER_NS_INDEX) }

// Mount returns the mount namespace.
func (r *Namespaces) Mount() uapi.NSLinkInfo { return r.link(uapi.MNT_NS_INDEX) }

// Cgroup returns the cgroup namespace.
func (r *Namespaces) Cgroup() uapi.NSLinkInfo { return r.link(uapi.CGROUP_NS_INDEX) }

func (r *Namespaces) link(i uapi.NamespaceIndex) uapi.NSLinkInfo {
	if int(i) >= len(r.Links) {
		return uapi.NSLinkInfo{}
	}
	return r.Links[i]
}

var namespaceNames = [...]string{
	uapi.NET_NS_INDEX:    "net",
	uapi.UTS_NS_INDEX:    "uts",
	uapi.IPC_NS_INDEX:    "ipc",
	uapi.PID_NS_INDEX:    "pid",
	uapi.USER_NS_INDEX:   "user",
	uapi.MNT_NS_INDEX:    "mnt",
	uapi.CGROUP_NS_INDEX: "cgroup",
}

// All yields each namespace under its name in /proc/PID/ns. A kind that this
// package does not know is named by its index, in decimal.
func (r *Namespaces) All() iter.Seq2[string, uapi.NSLinkInfo] {
	return func(yield func(string, uapi.NSLinkInfo) bool) {
		for i, link := range r.Links {
			name := strconv.Itoa(i)
			if i < len(namespaceNames) {
				name = namespaceNames[i]
			}
			if !yield(name, link) {
				return
			}
		}
	}
}

func (r *Namespaces) code(c *wire.Coder, _ *layout) {
	c.Int32(&r.PID)
	c.Int32(&r.TID)
	wire.Slice(c, &r.Links, c.Len64(len(r.Links)))
}
