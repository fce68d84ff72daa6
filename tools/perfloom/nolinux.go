//go:build !linux

package main

import "github.com/spf13/cobra"

func newDoctor() *cobra.Command   { return newAbsent("doctor", "Linux") }
func newList() *cobra.Command     { return newAbsent("list", "Linux") }
func newStat() *cobra.Command     { return newAbsent("stat", "Linux") }
func newRecord() *cobra.Command   { return newAbsent("record", "Linux") }
func newWatch() *cobra.Command    { return newAbsent("watch", "Linux") }
func newGPU() *cobra.Command      { return newAbsent("gpu", "Linux") }
func newPTRecord() *cobra.Command { return newAbsent("record", "Linux") }
