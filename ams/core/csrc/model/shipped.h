/* Models in the folder AMS_MODELS, which `ams store export --format native` writes. */
#ifndef AMS_SHIPPED_H
#define AMS_SHIPPED_H

#include "data/settings.h"
#include "model/model.h"

/* The domain's model, with one reference. NULL if the variable is not set or the mode uses no
   model, and after a warning if the folder has no usable one. */
LoadedModel *shipped_model(const char *domain, const Settings *settings);

#endif
