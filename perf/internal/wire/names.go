package wire

import "hash/maphash"

// names remembers recent strings. Programs map the same few libraries under the
// same few names again and again, so most names cost no allocation, and each is
// an ordinary string that the caller may keep.
type names [1024]string

// maxInterned bounds the memory that a Coder's names hold.
const maxInterned = 512

var seed = maphash.MakeSeed()

func (c *Coder) intern(b []byte) string {
	if len(b) == 0 || len(b) > maxInterned {
		return string(b)
	}
	if c.names == nil {
		c.names = new(names)
	}
	// Each name has a pair of slots, so that two which collide can alternate.
	pair := c.names[maphash.Bytes(seed, b)%uint64(len(c.names))&^1:][:2]
	if pair[0] != string(b) {
		pair[0], pair[1] = pair[1], pair[0]
		if pair[0] != string(b) {
			pair[0] = string(b)
		}
	}
	return pair[0]
}
