//go:build !unix

package symbol

import "io/fs"

const openNonblock = 0

func deviceAndInode(fs.FileInfo) (device, inode uint64) { return 0, 0 }
