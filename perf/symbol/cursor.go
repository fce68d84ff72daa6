package symbol

import "bytes"

// A cursor reads values from bytes. Past their end it returns zeros and sets bad.
type cursor struct {
	b   []byte
	big bool // big-endian
	bad bool
}

// at returns a cursor at an offset in b.
func at(b []byte, off uint64, big bool) cursor {
	c := cursor{b: b, big: big}
	c.bytes(off)
	return c
}

func (c *cursor) fail() { c.b, c.bad = nil, true }

func (c *cursor) more() bool { return len(c.b) > 0 }

func (c *cursor) bytes(n uint64) []byte {
	if n > uint64(len(c.b)) {
		c.fail()
		return nil
	}
	b := c.b[:n]
	c.b = c.b[n:]
	return b
}

// cut returns a cursor over the next n bytes, and skips them.
func (c *cursor) cut(n uint64) cursor {
	b := c.bytes(n)
	return cursor{b: b, big: c.big, bad: c.bad}
}

// uint reads an integer of up to 8 bytes.
func (c *cursor) uint(size uint64) (v uint64) {
	for i, b := range c.bytes(size) {
		if c.big {
			v = v<<8 | uint64(b)
		} else {
			v |= uint64(b) << (8 * i)
		}
	}
	return v
}

func (c *cursor) leb128() (v uint64, bits uint) {
	for i, b := range c.b {
		v |= uint64(b&0x7f) << bits
		bits += 7
		if b < 0x80 {
			c.b = c.b[i+1:]
			return v, bits
		}
	}
	c.fail()
	return 0, 64
}

func (c *cursor) uleb() uint64 {
	v, _ := c.leb128()
	return v
}

func (c *cursor) sleb() int64 {
	v, bits := c.leb128()
	spare := 64 - min(bits, 64)
	return int64(v<<spare) >> spare
}

// cstring reads up to and including a NUL, and returns what came before it.
func (c *cursor) cstring() []byte {
	s, rest, ok := bytes.Cut(c.b, []byte{0})
	if !ok {
		c.fail()
		return nil
	}
	c.b = rest
	return s[:min(len(s), maxName)]
}

// stringAt returns the string at an offset in a table of NUL-terminated strings.
func stringAt(table []byte, off uint64) []byte {
	if off >= uint64(len(table)) {
		return nil
	}
	s := table[off:]
	s, _, _ = bytes.Cut(s[:min(len(s), maxName)], []byte{0})
	return s
}
