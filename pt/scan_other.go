//go:build !amd64 || purego

package pt

func detectPath() path { return portable }

func scanVector(_ []Packet, _ []byte, _, lastIP uint64) (packets, size int, newIP uint64) {
	return 0, 0, lastIP
}
