-- For pages.apache.
function skip_log(request)
    return apache2.DONE
end
