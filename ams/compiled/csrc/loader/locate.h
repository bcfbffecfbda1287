/* Finds the Python that AMS was installed with. Paths have up to PATH_MAX bytes, and results are
   statuses. */
#ifndef AMS_LOCATE_H
#define AMS_LOCATE_H

/* The folder of libams.so. */
const char *library_folder(void);

/* The folder that holds the package `ams`. */
int find_site(char *site);

int find_libpython(const char *python, char *libpython);

#endif
