//go:build unix

package symbol

import (
	"io/fs"
	"syscall"
)

const openNonblock = syscall.O_NONBLOCK

func deviceAndInode(info fs.FileInfo) (device, inode uint64) {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return uint64(st.Dev), st.Ino //nolint:unconvert // the type varies with the system
	}
	return 0, 0
}
