package pt

import "strconv"

// String returns the kind and the payload, such as "pip cr3=0x1f000 non_root=false".
// Branches are spelled with the oldest first, T for taken and N for not.
func (p Packet) String() string {
	b, _ := p.AppendText(nil)
	return string(b)
}

// AppendText appends what [Packet.String] returns to b. It never fails.
func (p Packet) AppendText(b []byte) ([]byte, error) {
	w := printer{b: append(b, p.Kind().String()...)}
	w.payload(p)
	return w.b, nil
}

// MarshalJSON returns an object with the offset, the kind and the fields that
// [Packet.String] shows. Those shown in hex are strings.
func (p Packet) MarshalJSON() ([]byte, error) {
	w := printer{b: make([]byte, 0, 128), json: true}
	w.b = strconv.AppendInt(append(w.b, `{"offset":`...), p.Offset(), 10)
	w.text("kind", p.Kind().String())
	w.payload(p)
	return append(w.b, '}'), nil
}

// A printer appends fields to b, as text or as members of a JSON object.
type printer struct {
	b    []byte
	json bool
}

func (w *printer) payload(p Packet) {
	switch k := p.Kind(); {
	case tntKinds.has(k):
		w.branches(p.TNT())
	case ipKinds.has(k):
		if ip, ok := p.IP(); ok {
			w.hex("ip", ip)
		}
		w.text("compression", p.Compression().String())
	default:
		w.fields(p)
	}
}

func (w *printer) key(name string) {
	if w.json {
		w.b = append(append(append(w.b, `,"`...), name...), `":`...)
	} else {
		w.b = append(append(append(w.b, ' '), name...), '=')
	}
}

func (w *printer) quote() {
	if w.json {
		w.b = append(w.b, '"')
	}
}

func (w *printer) flag(name string, v bool) {
	w.key(name)
	w.b = strconv.AppendBool(w.b, v)
}

func (w *printer) decimal(name string, v uint64) {
	w.key(name)
	w.b = strconv.AppendUint(w.b, v, 10)
}

func (w *printer) hex(name string, v uint64) {
	w.key(name)
	w.quote()
	w.b = strconv.AppendUint(append(w.b, "0x"...), v, 16)
	w.quote()
}

func (w *printer) text(name, v string) {
	w.key(name)
	w.quote()
	w.b = append(w.b, v...)
	w.quote()
}

func (w *printer) branches(taken uint64, n int) {
	w.key("branches")
	w.quote()
	for i := n - 1; i >= 0; i-- {
		w.b = append(w.b, "NT"[taken>>i&1])
	}
	w.quote()
}
