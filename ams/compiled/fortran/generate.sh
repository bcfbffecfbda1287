#!/bin/sh
# Writes the Fortran module as one file, which a user may copy anywhere: generate.sh OUTPUT
#
# Fortran 2008 needs a procedure for each kind and rank, so an included file NAME.kinds is repeated
# for each kind, and NAME.ranks for each kind and each rank from 1 to 7.
set -eu
here=$(dirname "$0")

repeat() { # FILE RANKS
  for kind in "s real(c_float) AMS_SINGLE" "d real(c_double) AMS_DOUBLE" \
    "i integer(c_int32_t) AMS_INT32" "l integer(c_int64_t) AMS_INT64"; do
    set -- "$1" "$2" $kind
    colons= indices=
    for rank in $2; do
      colons=$colons${colons:+,}: indices=$indices${indices:+,}"at($rank)"
      sed "s/@KIND@/$3/g; s/@TYPE@/$4/g; s/@DTYPE@/$5/g; s/@RANK@/$rank/g
        s/@COLONS@/$colons/g; s/@INDICES@/$indices/g" "$here/$1"
    done
  done
}

while IFS= read -r line; do
  name=${line#*include \"} && name=${name%\"}
  case $line in
    *'include "'*'.kinds"') repeat "$name" 1 ;;
    *'include "'*'.ranks"') repeat "$name" "1 2 3 4 5 6 7" ;;
    *'include "'*) cat "$here/$name" ;;
    *) printf '%s\n' "$line" ;;
  esac
done <"$here/ams.f90" >"$1"
