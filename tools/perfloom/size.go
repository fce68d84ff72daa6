//go:build linux

package main

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxSize          = 1 << 30   // of a ring or an AUX area
	unprivilegedRing = 512 << 10 // all that any user may lock for each CPU
)

var sizeSyntax = regexp.MustCompile(`^(\d+) *(?:([KMG])(?:I?B)?|(B))?$`)

// parseSize returns the bytes in a size such as "4M". A bare number counts
// units, and an empty size is zero.
func parseSize(size string, unit int) (int, error) {
	m := sizeSyntax.FindStringSubmatch(cmp.Or(strings.ToUpper(strings.TrimSpace(size)), "0"))
	if m == nil {
		return 0, fmt.Errorf("%q is not a whole number, alone or followed by B, K, M or G", size)
	}
	if suffix := m[2] + m[3]; suffix != "" {
		unit = 1 << (10 * strings.Index("BKMG", suffix))
	}
	n, err := strconv.Atoi(m[1])
	if err != nil || n > maxSize/unit {
		return 0, fmt.Errorf("%q is more than the limit of 1 GiB", size)
	}
	return n * unit, nil
}
