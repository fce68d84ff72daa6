//go:build !linux

package main

import "log"

func main() { log.Fatal("init runs only in a Linux guest") }
