package wire

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/perfloom/perfloom/uapi"
)

// Begin makes c append a record to dst, and writes its header.
func (c *Coder) Begin(dst []byte, t uapi.RecordType, misc uapi.RecordMisc) {
	c.Write(dst)
	c.U32((*uint32)(&t))
	c.U16((*uint16)(&misc))
	c.Len16(0)
}

// End puts the size in the header that [Coder.Begin] wrote, and returns the
// extended slice. After an error it returns the slice as it was.
func (c *Coder) End() ([]byte, error) {
	size := len(c.buf) - c.base
	if size > math.MaxUint16 {
		c.Fail(fmt.Errorf("it needs %d bytes, and a record holds at most %d", size, math.MaxUint16))
	}
	if c.err != nil {
		return c.buf[:c.base], c.err
	}
	binary.NativeEndian.PutUint16(c.buf[c.base+6:], uint16(size))
	return c.buf, nil
}

// Misc returns the misc field of a raw record.
func Misc(raw []byte) uapi.RecordMisc { return uapi.RecordMisc(binary.NativeEndian.Uint16(raw[4:])) }
