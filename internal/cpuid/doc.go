// Package cpuid tells the assembly paths for amd64 what golang.org/x/sys/cpu does not.
package cpuid
