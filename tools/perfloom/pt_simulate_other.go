//go:build linux && !amd64

package main

import "errors"

func (*ptRecordFlags) recordSimulated(*report, []string) error {
	return errors.New("--simulate steps x86 programs, and needs perfloom for amd64")
}
