/* Derivatives of a call's answers, by central differences. */
#ifndef AMS_JACOBIAN_H
#define AMS_JACOBIAN_H

#include "request.h"

/* Makes the call too. The caller has a smooth hold. Returns a status. */
int differentiate(const Request *request, double *derivatives);

#endif
