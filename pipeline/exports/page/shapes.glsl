// Finding where a ray meets the shape: the unit sphere, or a mesh in the tree that shapes.js builds.
uniform int node_count; // 0 for the sphere
uniform highp sampler2D nodes, corners;

const float PI = 3.14159265;
const int TABLE_WIDTH = 2048;

struct Hit {
    float t; // the ray's length, which is negative if it missed
    vec2 uv;
    vec3 dp_du, dp_dv;
    vec3 normal; // for shading
    vec3 face_normal;
    int triangle;
};

const Hit MISS = Hit(-1.0, vec2(0.0), vec3(1.0, 0.0, 0.0), vec3(0.0, 1.0, 0.0), vec3(0.0, 0.0, 1.0), vec3(0.0, 0.0, 1.0), 0);

vec4 entry(highp sampler2D table, int index) {
    return texelFetch(table, ivec2(index % TABLE_WIDTH, index / TABLE_WIDTH), 0);
}

// The sphere shows the unit square of uv twice, side by side. An image's first row is at v = 0, so v runs downwards.
Hit hit_sphere(vec3 origin, vec3 direction) {
    float middle = -dot(origin, direction);
    vec3 nearest = origin + middle * direction;
    float reach = 1.0 - dot(nearest, nearest);
    if (reach <= 0.0) return MISS;
    float t = middle > sqrt(reach) ? middle - sqrt(reach) : middle + sqrt(reach);

    vec3 p = normalize(origin + t * direction);
    vec2 uv = vec2(fract(atan(p.x, p.z) / PI + 0.5), acos(clamp(p.y, -1.0, 1.0)) / PI);
    vec3 east = vec3(p.z + 1e-9, 0.0, -p.x);
    return Hit(t, uv, PI * east, PI * cross(normalize(east), p), p, p, 0);
}

// Returns the ray's length, and the weights of the second and third corners (Möller and Trumbore 1997).
vec3 hit_triangle(int triangle, vec3 origin, vec3 direction) {
    vec3 a = entry(corners, 6 * triangle).xyz;
    vec3 to_b = entry(corners, 6 * triangle + 2).xyz - a;
    vec3 to_c = entry(corners, 6 * triangle + 4).xyz - a;
    vec3 p = cross(direction, to_c);
    vec3 q = cross(origin - a, to_b);
    vec3 found = vec3(dot(to_c, q), dot(origin - a, p), dot(direction, q)) / dot(to_b, p);
    return found.y >= 0.0 && found.z >= 0.0 && found.y + found.z <= 1.0 ? found : vec3(-1.0);
}

// A corner has two entries: its position and u, and then its normal and v.
Hit on_triangle(int triangle, vec3 found) {
    int first = 6 * triangle;
    mat3x4 positions = mat3x4(entry(corners, first), entry(corners, first + 2), entry(corners, first + 4));
    mat3x4 normals = mat3x4(entry(corners, first + 1), entry(corners, first + 3), entry(corners, first + 5));
    vec3 weights = vec3(1.0 - found.y - found.z, found.yz);
    vec4 position = positions * weights;
    vec4 normal = normals * weights;

    vec4 to_b = positions[1] - positions[0];
    vec4 to_c = positions[2] - positions[0];
    vec2 dv = vec2(normals[1].w, normals[2].w) - normals[0].w;
    float uv_area = to_b.w * dv.y - to_c.w * dv.x;
    bool has_uvs = uv_area != 0.0;
    vec3 dp_du = has_uvs ? (dv.y * to_b.xyz - dv.x * to_c.xyz) / uv_area : to_b.xyz;
    vec3 dp_dv = has_uvs ? (to_b.w * to_c.xyz - to_c.w * to_b.xyz) / uv_area : -to_c.xyz;
    vec3 face_normal = normalize(cross(to_b.xyz, to_c.xyz));
    return Hit(found.x, vec2(position.w, normal.w), dp_du, dp_dv, normalize(normal.xyz), face_normal, triangle);
}

// A node has two entries: its box's low corner and the node that follows its subtree, and then the high corner and its
// triangle, if it is a leaf. Its first child is the next node, so the walk needs no stack.
Hit hit_mesh(vec3 origin, vec3 direction) {
    vec3 slowness = 1.0 / (direction + 1e-12);
    vec3 nearest = vec3(1e9);
    int nearest_triangle = -1;
    for (int node = 0; node < node_count;) {
        vec4 low = entry(nodes, 2 * node);
        vec4 high = entry(nodes, 2 * node + 1);
        vec3 enters = min((low.xyz - origin) * slowness, (high.xyz - origin) * slowness);
        vec3 leaves = max((low.xyz - origin) * slowness, (high.xyz - origin) * slowness);
        bool is_met = max(max(enters.x, enters.y), max(enters.z, 0.0)) <= min(min(leaves.x, leaves.y), min(leaves.z, nearest.x));
        node = is_met ? node + 1 : int(low.w);
        if (is_met && high.w >= 0.0) {
            vec3 found = hit_triangle(int(high.w), origin, direction);
            if (found.x > 0.0 && found.x < nearest.x) {
                nearest = found;
                nearest_triangle = int(high.w);
            }
        }
    }
    if (nearest_triangle < 0) return MISS;
    return on_triangle(nearest_triangle, nearest);
}

Hit trace(vec3 origin, vec3 direction) {
    if (node_count == 0) return hit_sphere(origin, direction);
    return hit_mesh(origin, direction);
}
