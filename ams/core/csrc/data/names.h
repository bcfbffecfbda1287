/* Names of domains and namespaces, and the folder names that stand for domains. */
#ifndef AMS_NAMES_H
#define AMS_NAMES_H

/* Why this cannot name a domain, in words such as "must not contain a slash", or NULL. */
const char *domain_name_problem(const char *name);

/* For text that is only shown, of at most `limit` characters. `what` names it in the error. Returns
   a status. */
int check_label(const char *what, const char *label, int limit);

/* A namespace is part of the names of queues, and the name of a folder. Returns a status. */
int check_namespace(const char *name);

/* A new string of plain ASCII, distinct for each domain even where the file system folds case. */
char *folder_name(const char *domain);

#endif
