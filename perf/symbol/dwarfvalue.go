package symbol

// A form is the way in which DWARF encodes a value.
type form uint32

const (
	formAddr form = 0x01 + iota
	_
	formBlock2
	formBlock4
	formData2
	formData4
	formData8
	formString
	formBlock
	formBlock1
	formData1
	formFlag
	formSdata
	formStrp
	formUdata
	formRefAddr
	formRef1
	formRef2
	formRef4
	formRef8
	formRefUdata
	formIndirect
	formSecOffset
	formExprloc
	formFlagPresent
	formStrx
	formAddrx
	formRefSup4
	formStrpSup
	formData16
	formLineStrp
	formRefSig8
	formImplicitConst
	formLoclistx
	formRnglistx
	formRefSup8
	formStrx1
	formStrx2
	formStrx3
	formStrx4
	formAddrx1
	formAddrx2
	formAddrx3
	formAddrx4

	formGNUAddrIndex form = 0x1f01
	formGNUStrIndex  form = 0x1f02
	formGNURefAlt    form = 0x1f20
	formGNUStrpAlt   form = 0x1f21
)

// A class says what the number in a value means.
type class uint8

const (
	classNone class = iota // absent, or of no use here
	classNumber
	classAddr
	classAddrIndex
	classListIndex
	classUnitRef
	classRef
	classSharedRef
	classInlineStr // the number of bytes from the string's start to the cursor's end
	classStr
	classStrIndex
	classLineStr
	classSharedStr
)

type value struct {
	class class
	n     uint64
}

func (enc encoding) readValue(c *cursor, f field) value {
	if f.form == formIndirect {
		f.form = form(c.uleb())
	}
	switch f.form {
	case formAddr:
		return value{classAddr, c.uint(enc.addrSize)}
	case formAddrx, formGNUAddrIndex:
		return value{classAddrIndex, c.uleb()}
	case formAddrx1, formAddrx2, formAddrx3, formAddrx4:
		return value{classAddrIndex, c.uint(uint64(f.form-formAddrx1) + 1)}

	case formData1, formFlag:
		return value{classNumber, c.uint(1)}
	case formData2, formData4, formData8:
		return value{classNumber, c.uint(2 << (f.form - formData2))}
	case formUdata, formLoclistx:
		return value{classNumber, c.uleb()}
	case formSdata:
		return value{classNumber, uint64(c.sleb())}
	case formImplicitConst:
		return value{classNumber, uint64(f.constant)}
	case formSecOffset:
		return value{classNumber, c.uint(enc.offsetSize)}
	case formRnglistx:
		return value{classListIndex, c.uleb()}

	case formRef1, formRef2, formRef4, formRef8:
		return value{classUnitRef, c.uint(1 << (f.form - formRef1))}
	case formRefUdata:
		return value{classUnitRef, c.uleb()}
	case formRefAddr:
		if enc.version == 2 {
			return value{classRef, c.uint(enc.addrSize)}
		}
		return value{classRef, c.uint(enc.offsetSize)}
	case formGNURefAlt:
		return value{classSharedRef, c.uint(enc.offsetSize)}

	case formString:
		v := value{classInlineStr, uint64(len(c.b))}
		c.cstring()
		return v
	case formStrp:
		return value{classStr, c.uint(enc.offsetSize)}
	case formLineStrp:
		return value{classLineStr, c.uint(enc.offsetSize)}
	case formStrpSup, formGNUStrpAlt:
		return value{classSharedStr, c.uint(enc.offsetSize)}
	case formStrx, formGNUStrIndex:
		return value{classStrIndex, c.uleb()}
	case formStrx1, formStrx2, formStrx3, formStrx4:
		return value{classStrIndex, c.uint(uint64(f.form-formStrx1) + 1)}
	}
	skipValue(c, f.form)
	return value{}
}

func skipValue(c *cursor, f form) {
	switch f {
	case formFlagPresent:
	case formBlock, formExprloc:
		c.bytes(c.uleb())
	case formBlock1:
		c.bytes(c.uint(1))
	case formBlock2:
		c.bytes(c.uint(2))
	case formBlock4:
		c.bytes(c.uint(4))
	case formRefSup4:
		c.bytes(4)
	case formRefSig8, formRefSup8:
		c.bytes(8)
	case formData16:
		c.bytes(16)
	default:
		c.fail()
	}
}

// item returns element i of the array that starts at base in a section.
func (u *unit) item(section []byte, base, i, size uint64) uint64 {
	c := at(section, base+i*size, u.file.big)
	return c.uint(size)
}

func (u *unit) address(v value) uint64 {
	if v.class == classAddrIndex {
		return u.item(u.file.addr, u.root.addrBase.n, v.n, u.addrSize)
	}
	return v.n
}

// string returns the text of a value in one of the unit's entries.
func (u *unit) string(v value) []byte { return u.stringIn(u.file.info[:u.end], v) }

// stringIn returns the text of a value that a cursor over data has read.
func (u *unit) stringIn(data []byte, v value) []byte {
	switch f := u.file; v.class {
	case classInlineStr:
		return stringAt(data, uint64(len(data))-v.n)
	case classStr:
		return stringAt(f.str, v.n)
	case classStrIndex:
		return stringAt(f.str, u.item(f.strOffsets, u.root.strBase.n, v.n, u.offsetSize))
	case classLineStr:
		return stringAt(f.lineStr, v.n)
	case classSharedStr:
		if f.shared != nil {
			return stringAt(f.shared.str, v.n)
		}
	}
	return nil
}
