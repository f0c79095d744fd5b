#!/bin/bash
if grep -qx plum /app/word.txt; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
