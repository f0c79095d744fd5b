#!/bin/bash
if grep -qx pear /app/word.txt; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
