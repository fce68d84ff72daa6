package symbol

import (
	"container/list"
	"io/fs"
	"time"
)

// A fileKey tells one content from another: by build id where there is one,
// and otherwise by what stat says.
type fileKey struct {
	path, buildID        string
	device, inode        uint64
	size, modifiedAtNano int64
}

func statKey(path string, info fs.FileInfo) fileKey {
	device, inode := deviceAndInode(info)
	return fileKey{path: path, device: device, inode: inode, size: info.Size(), modifiedAtNano: info.ModTime().UnixNano()}
}

// A fileCache keeps the most recently used files within a number of bytes.
type fileCache struct {
	limit, used budget
	byKey       map[fileKey]*list.Element
	byUse       list.List // of *cached, the most recent first
}

type cached struct {
	key, version   fileKey // version is set for a file that changes under one key
	file           *File
	loaded, usedAt time.Time
}

func (e *cached) cost() budget {
	const overhead = 1 << 10
	return overhead + budget(len(e.key.path)+40*len(e.file.loads)) + e.file.size
}

func (c *fileCache) get(key fileKey, now time.Time) *cached {
	el := c.byKey[key]
	if el == nil {
		return nil
	}
	c.byUse.MoveToFront(el)
	e := el.Value.(*cached)
	e.usedAt = now
	return e
}

func (c *fileCache) put(key fileKey, f *File, now time.Time) *cached {
	c.remove(key)
	e := &cached{key: key, file: f, loaded: now, usedAt: now}
	for c.used+e.cost() > c.limit && c.byUse.Len() > 0 {
		c.remove(c.byUse.Back().Value.(*cached).key)
	}
	c.byKey[key] = c.byUse.PushFront(e)
	c.used += e.cost()
	return e
}

func (c *fileCache) remove(key fileKey) {
	if el := c.byKey[key]; el != nil {
		c.used -= c.byUse.Remove(el).(*cached).cost()
		delete(c.byKey, key)
	}
}

// room returns the bytes that are free, or held by files not used since a time.
func (c *fileCache) room(since time.Time) budget {
	room := c.limit - c.used
	for el := c.byUse.Back(); el != nil && !el.Value.(*cached).usedAt.After(since); el = el.Prev() {
		room += el.Value.(*cached).cost()
	}
	return room
}
